"""Seeded generators of scenes."""
