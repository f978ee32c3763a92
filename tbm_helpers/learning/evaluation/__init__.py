"""Predictions for held-out people, their scores and intervals."""
