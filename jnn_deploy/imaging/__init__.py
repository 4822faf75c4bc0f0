"""Reading, placing, resizing and drawing pictures, and the geometry of boxes."""
