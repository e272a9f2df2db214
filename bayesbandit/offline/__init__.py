"""The PyMC models, and fitting them."""
