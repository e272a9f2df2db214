"""Where observations and rewards come from: sensors, noise laws and worlds."""
