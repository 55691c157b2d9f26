"""Measures a model bundle's accuracy."""
