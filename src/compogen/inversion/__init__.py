"""Search and replay, for any encoder and decoder."""
