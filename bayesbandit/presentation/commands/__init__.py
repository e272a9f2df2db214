"""What the commands do. Each returns its result as text, and as a record for `--json`."""
