"""Slices, splits, networks, training and scoring."""
