"""The audit of anyone's encoder."""
