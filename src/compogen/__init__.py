"""Learn object representations, test them on unseen combinations, and repair them without new data."""
