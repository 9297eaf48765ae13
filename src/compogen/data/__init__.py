"""The dataset, its splits and its importers."""

from compogen.data.dataset import Dataset, Labels
from compogen.data.images import list_images, prepare_image, read_image

__all__ = ["Dataset", "Labels", "list_images", "prepare_image", "read_image"]
