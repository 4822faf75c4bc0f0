"""From boxes to answers. It needs no model."""
