"""Adapts a model bundle to a site's own exams."""
