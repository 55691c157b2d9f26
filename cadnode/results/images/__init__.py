"""Renders readings as images."""
