"""The models' densities, in coordinates that are quick to sample."""
