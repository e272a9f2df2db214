"""From a posterior to a choice, and the probability of each choice."""
