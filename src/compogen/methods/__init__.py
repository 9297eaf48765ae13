"""Losses over encoders, decoders and dynamics."""
