"""The engine timed beside the eager model."""
