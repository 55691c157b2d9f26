"""Finds, outlines and describes masses."""
