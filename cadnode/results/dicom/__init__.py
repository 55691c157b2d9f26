"""Writes a revision as DICOM objects."""
