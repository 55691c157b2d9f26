"""Measures the node's results on a site's own exams against the site's outcomes."""
