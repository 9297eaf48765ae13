"""The audit of anyone's classifier."""
