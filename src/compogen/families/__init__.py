"""A module or a folder for each family of models. Only the registry imports them, and none imports another."""
