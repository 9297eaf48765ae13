"""The dataset, its splits and its importers."""

from compogen.data.importers.importing import import_dataset
from compogen.data.io.images import list_images, prepare_image, read_image
from compogen.data.splits.combinations import Coverage, coverage
from compogen.data.splits.resplit import split
from compogen.data.store.annotations import Annotation
from compogen.data.store.dataset import Dataset, Labels, Pairs
from compogen.data.store.summary import describe, preview_sheet, summarise, write_preview

__all__ = [
    "Annotation",
    "Coverage",
    "Dataset",
    "Labels",
    "Pairs",
    "coverage",
    "describe",
    "import_dataset",
    "list_images",
    "prepare_image",
    "preview_sheet",
    "read_image",
    "split",
    "summarise",
    "write_preview",
]
