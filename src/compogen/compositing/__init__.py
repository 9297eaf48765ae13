"""Makes new images from cut-outs and background images."""
