"""Figures, tables and the offline HTML page, made from what a run stored."""
