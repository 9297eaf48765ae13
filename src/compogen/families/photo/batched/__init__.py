"""The photo model's steps on many pictures at once, for a GPU. Tests hold each to its plain form, one folder up."""
