"""The log schema, the design that makes its features, and reading tables."""
