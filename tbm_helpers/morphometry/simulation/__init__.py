"""Simulated cohorts and scans with a known group effect."""
