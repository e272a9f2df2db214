"""Bayesian analysis of contextual bandits whose contexts are seen only through noise."""

import lazy_loader

from bayesbandit import caches

caches.stand_in_for_home()

# The public names are listed in __init__.pyi and imported on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
