"""Writing results to disk, and opening them again."""
