"""Reads and writes images, masks, tables and text as people save them."""
