"""Results as CSV tables of exams, breasts and lesions."""
