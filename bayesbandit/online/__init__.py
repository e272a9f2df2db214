"""The conjugate belief and what acts on it. Nothing here imports PyMC."""
