"""Takes past exams from a PACS, to be read silently."""
