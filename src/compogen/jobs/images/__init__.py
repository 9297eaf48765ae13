"""The stages of a run on images."""
