"""Counting things from one box: the scout's cells, and a classifier fitted to this very photo."""
