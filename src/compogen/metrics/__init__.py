"""Measures on plain arrays."""
