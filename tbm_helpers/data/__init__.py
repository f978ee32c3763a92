"""Volumes, label tables, cohorts and the atlas."""
