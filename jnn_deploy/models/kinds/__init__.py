"""`kinds`: OWL-ViT, with what makes a picture a good query for it."""
