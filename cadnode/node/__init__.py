"""The running service: receiver, study completion, worker and sender."""
