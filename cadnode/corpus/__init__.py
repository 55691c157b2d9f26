"""Reads a corpus of labelled mammograms."""
