"""Scores a model that follows objects through real video, from its tracks, forecasts and codes."""
