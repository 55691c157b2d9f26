"""Reads received images and makes a study's reports."""
