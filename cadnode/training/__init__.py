"""Fits a model bundle on a labelled corpus."""
