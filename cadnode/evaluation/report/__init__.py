"""The HTML report of `cadnode evaluate`, and what that of `cadnode validate` shares with it."""
