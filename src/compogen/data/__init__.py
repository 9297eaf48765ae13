"""The dataset, its splits and its importers."""
