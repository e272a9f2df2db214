"""An estimate that assumes no shape of noise, and the tests that say what its mean needs."""
