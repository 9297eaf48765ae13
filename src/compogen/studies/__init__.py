"""Grids of runs: what they need, who runs it, and what they found."""
