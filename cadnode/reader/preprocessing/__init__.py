"""Finds the breast in a mammogram and puts it in the reader's frame."""
