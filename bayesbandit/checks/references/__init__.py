"""Choosing a reference from the residuals, fitting it, and testing its fit."""
