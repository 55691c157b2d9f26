"""Delivers results to destinations, and audit events to syslog."""
