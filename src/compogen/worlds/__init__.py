"""Seeded generators of scenes and videos."""

from compogen.worlds.registry import make, register_image_world, register_video_world
from compogen.worlds.scenes import compose
from compogen.worlds.video.world import Change, Episode

__all__ = ["Change", "Episode", "compose", "make", "register_image_world", "register_video_world"]
