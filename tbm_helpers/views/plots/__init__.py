"""Figures. Each function returns a matplotlib `Figure`."""
