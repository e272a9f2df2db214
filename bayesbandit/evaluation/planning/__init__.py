"""How long an experiment must run, and what it costs."""
