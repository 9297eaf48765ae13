"""The `replay` segmenter: a small head on the frozen backbone, and its training on replayed scenes."""
