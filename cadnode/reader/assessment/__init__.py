"""Turns findings into marks, scores and categories."""
