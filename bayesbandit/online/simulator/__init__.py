"""Policies played against a world."""
