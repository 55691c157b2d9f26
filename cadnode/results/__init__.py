"""Encodes a study reading as DICOM objects, JSON, tables and images."""
