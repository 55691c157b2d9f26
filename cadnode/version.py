"""The release, as the package and every result object state it."""

__version__ = "0.3.0"
PRODUCT = "cadnode"
