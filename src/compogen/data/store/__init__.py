"""The stored dataset: its arrays, photographs and annotations, and how it is written and checked."""
