"""Samples, augments and labels the networks' training examples."""
