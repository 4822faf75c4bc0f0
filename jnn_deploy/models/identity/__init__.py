"""The `identity` recognizer: DINOv2, and a small head that compares two pictures patch by patch."""
