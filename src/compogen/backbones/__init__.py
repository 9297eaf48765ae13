"""Pretrained image models: their files, their identity and their inference."""
