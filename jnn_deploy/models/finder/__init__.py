"""The finder in torch: its two networks, and the arithmetic between them."""
