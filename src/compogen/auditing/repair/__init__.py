"""The repair of a classifier."""
