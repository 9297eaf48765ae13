"""Divides a dataset into train, val, id and ood."""
