"""The jobs on videos."""
