"""Seeded generators of scenes and videos."""

from compogen.worlds.cutouts import compose
from compogen.worlds.registry import make

__all__ = ["compose", "make"]
