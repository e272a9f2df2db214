"""Logs whose truth is known, on which the verdict is measured."""
