"""From a user's file or frame to a log."""
