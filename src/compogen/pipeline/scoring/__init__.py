"""A scorer for each kind of data, and the measures and baselines that they share."""
