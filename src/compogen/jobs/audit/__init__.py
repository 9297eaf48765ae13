"""Whether any encoder names objects as well in unseen combinations as in seen ones."""
