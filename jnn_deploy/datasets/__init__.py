"""Labelled data, as training and evaluation read it."""
