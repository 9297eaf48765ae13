"""Audits and repairs of anyone's model."""
