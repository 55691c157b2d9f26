"""Fits the small models that turn the networks' outputs into scores."""
