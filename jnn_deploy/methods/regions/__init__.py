"""A box and a vector for each region of a frame. A query is a vector too."""
