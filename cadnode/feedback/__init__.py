"""Keeps radiologists' feedback on a study's marks, and exports it as a corpus."""
