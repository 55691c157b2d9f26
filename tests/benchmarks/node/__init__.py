"""Measurements of a running node."""
