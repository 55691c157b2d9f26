"""Serves the console's pages and its JSON API."""
