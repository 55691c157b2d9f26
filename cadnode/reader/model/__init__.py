"""Defines the networks and the bundle that stores them."""
