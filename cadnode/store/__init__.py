"""The node's persistent state: the database, the received files and the audit log."""
