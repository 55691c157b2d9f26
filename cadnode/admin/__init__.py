"""A node's health, failures and audit log, with their descriptions, for the console and the CLI."""
