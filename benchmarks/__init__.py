"""Speed, memory and accuracy targets, each measured beside its alternative in one run."""
