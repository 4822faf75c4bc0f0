"""What happens to tracked things, and how people get to hear of it."""
