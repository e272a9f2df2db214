"""The log schema, and reading and writing files."""
