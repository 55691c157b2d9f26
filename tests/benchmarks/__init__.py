"""Measurements of speed and memory. They are run by hand, and assert nothing."""
