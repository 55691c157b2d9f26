"""Trains the content segmenter, which preprocessing uses for every model."""
