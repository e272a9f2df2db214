"""Checks of the closed form: comparison with MCMC, and calibration."""
