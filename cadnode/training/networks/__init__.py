"""Fits the networks."""
