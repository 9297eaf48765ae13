"""Predictions for files and folders."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from pathlib import Path

import numpy as np

from compogen.data.annotations import resized
from compogen.data.grey_levels import GreyLevels
from compogen.data.images import fitted_place, open_image, to_rgb
from compogen.data.mask_folder import mask_folder
from compogen.data.pictures import image_files
from compogen.families.predictions import Prediction
from compogen.pipeline.opening import ModelRun
from compogen.support.errors import CompogenError
from compogen.support.files import refuse_existing
from compogen.support.progress import say
from compogen.training.devices import choose_device


def predict_files(
    run: Path, paths: Sequence[Path], masks: Path | None, search: bool, device: str, coco: bool = False
) -> Iterator[tuple[Path, Prediction]]:
    """Predict each file, and each image under a folder, a few at a time. `masks` is a new folder to save them in."""
    opened, files = ModelRun(run), image_files(paths)
    if masks:
        refuse_existing(masks)
    elif coco:
        raise CompogenError("COCO JSON is written beside the masks. Give --masks, a new folder for them.")
    model = opened.load(None, choose_device(device))
    stored = opened.data.properties.get("grey_levels")
    levels = GreyLevels(*stored) if stored else None
    predictions = model.predictions((to_rgb(open_image(file), levels) for file in files), search)
    if masks and not model.has_masks:
        raise CompogenError(f"{run} has no slot decoder to give masks. Leave out --masks.")
    if not opened.data.objects:
        say(f"{run} was trained without labels, so it gives masks and no names.")
    with mask_folder(masks, coco=coco) if masks else nullcontext() as folder:
        for file, found in zip(files, predictions, strict=True):
            if folder is not None:
                folder.add(str(file), _over_picture(found.mask, file) if coco else found.mask)
            yield file, found


def _over_picture(mask: np.ndarray, file: Path) -> np.ndarray:
    """A small model's mask lies over its frame, in which the picture is scaled and padded."""
    width, height = open_image(file).size
    return resized(mask[fitted_place((height, width), (len(mask), mask.shape[1]))], (height, width))
