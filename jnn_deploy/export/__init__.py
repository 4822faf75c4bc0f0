"""Checkpoints and bundles to bundles. Only a checkpoint needs torch."""
