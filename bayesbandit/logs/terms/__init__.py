"""Terms made from the features: splines, products, logs and categories."""
