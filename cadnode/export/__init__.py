"""Exports a node's results."""
