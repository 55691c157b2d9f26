"""Finds architectural distortion."""
