"""Opens, runs and writes back anyone's classifier."""
