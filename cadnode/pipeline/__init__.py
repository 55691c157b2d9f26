"""Turns files into a study reading, for the worker, the commands and the Python API."""
