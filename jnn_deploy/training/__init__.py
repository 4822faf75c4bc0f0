"""Training: pairs of pictures, each family's objective, and the loop."""
