"""Finds the muscle and the nipple, and locates findings against them."""
