"""The web console: pages, JSON API and metrics."""
