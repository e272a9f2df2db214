"""Beliefs that are Gaussian only nearly: other families, terms, partial pooling and units."""
