"""The samplers. No other folder uses a private interface of nutpie or PyTensor."""
