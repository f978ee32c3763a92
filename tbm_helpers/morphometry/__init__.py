"""Jacobians, registration, simulation and group statistics."""
