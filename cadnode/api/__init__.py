"""The implementation of `cadnode.read_study`: its input handling and its result classes."""
