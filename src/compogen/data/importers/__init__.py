"""Turns a user's files into a dataset."""
