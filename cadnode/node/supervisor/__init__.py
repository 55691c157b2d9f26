"""Starts the node's processes and keeps them running."""
