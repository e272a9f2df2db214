"""What a fit says about any round: predictions, pointwise densities and hidden contexts."""
