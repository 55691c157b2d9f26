"""Finds calcifications and their clusters."""
