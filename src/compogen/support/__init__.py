"""Errors, safe writes and progress, shared by every layer."""
