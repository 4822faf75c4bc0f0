"""Training scenes that are made by pasting, and need no labels."""
