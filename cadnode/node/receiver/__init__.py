"""Receives objects over DICOM, stores them, and decides when a study is complete."""
