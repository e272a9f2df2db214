"""The installed version, which every result records."""

from importlib.metadata import version

__version__ = version("bayesbandit")
