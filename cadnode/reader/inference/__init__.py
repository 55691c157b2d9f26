"""Runs the networks on a CPU or GPU."""
