"""Typed configs, presets, the run folder, and loading a model."""
