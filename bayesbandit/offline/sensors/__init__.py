"""What an observation says about its hidden context."""
