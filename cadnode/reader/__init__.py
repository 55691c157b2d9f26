"""Finds, outlines and grades the lesions of a mammogram."""
