"""The rewards' distributions. All that is known of a family stands in its class."""
