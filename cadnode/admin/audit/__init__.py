"""Queries, describes and exports the audit log."""
