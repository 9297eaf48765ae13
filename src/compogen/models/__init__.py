"""Backbones, slot encoders and decoders."""
