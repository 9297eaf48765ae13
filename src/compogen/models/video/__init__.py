"""Paper P's encoders, decoders and dynamics."""
