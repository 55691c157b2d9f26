"""The commands that run a node or work on its data. Each takes --config."""
