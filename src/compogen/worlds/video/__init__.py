"""Seeded generators of videos, with masks, true states and pairs of frames in which one object changes."""
