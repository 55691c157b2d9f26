"""Runs the node's jobs durably."""
