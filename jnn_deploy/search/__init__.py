"""Open models, and queries bound to them."""
