"""Follows objects through a clip, with no training and no first mask."""
