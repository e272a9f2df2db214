"""Online models, and the Gaussian posteriors that they give."""
