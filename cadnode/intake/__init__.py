"""Converts a DICOM file to a Mammogram, or raises the reason that it cannot be read."""
