"""Studies of many runs: sweeps, and the paper's figures."""
