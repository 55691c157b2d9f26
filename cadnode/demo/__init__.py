"""Runs a node between a simulated modality and a minimal PACS."""
