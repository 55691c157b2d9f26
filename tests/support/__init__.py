"""Inputs and peers that tests share."""
