"""Seeded generators of scenes."""

from compogen.worlds.cutouts import compose
from compogen.worlds.registry import make

__all__ = ["compose", "make"]
