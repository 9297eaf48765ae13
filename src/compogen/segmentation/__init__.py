"""Takes images apart into objects: the segmenters, the search that refines their masks, and the encoder over both."""
