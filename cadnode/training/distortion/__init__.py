"""Fits and cross-validates the cascade of SVMs."""
