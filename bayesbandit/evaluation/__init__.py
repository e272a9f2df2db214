"""What another policy would have earned, from a log that a bandit collected."""
