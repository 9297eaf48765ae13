"""The files of `segment`, which several processes may write together, and from which a stopped command goes on."""

import shutil
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from compogen.data.io.mask_folder import MaskFolder
from compogen.segmentation.encoder import SceneEncoder
from compogen.segmentation.regions import Decomposition
from compogen.support.cache import Tensors, cached
from compogen.support.files import new_folder, work_path
from compogen.support.processes import by_first, from_each, team

WORTH_KEEPING = 100  # pictures, after a failure


@contextmanager
def shared_mask_folder(out: Path, **options: Any) -> Iterator[MaskFolder]:
    """Every process reserves all names, and writes its own pictures. It appears whole, or not at all."""
    with ExitStack() as stack:

        def begin() -> Path:
            scratch = stack.enter_context(new_folder(out))  # its lock comes first, and guards both
            stack.enter_context(_resumable(resume_folder(out)))
            return scratch

        folder = MaskFolder(by_first(begin), overlays=True, **options)
        yield folder
        for entries in from_each(folder.written()):
            folder.adopt(entries)
        by_first(folder.finish)
        by_first(stack.close)


def resume_folder(out: Path) -> Path:
    return work_path(out, "resume")


@contextmanager
def _resumable(folder: Path) -> Iterator[None]:
    """The folder outlives a kill or an interruption, and a failure too if it holds much work."""
    try:
        yield
    except Exception:
        if team().size == 1 and sum(1 for _ in folder.glob("*/*")) < WORTH_KEEPING:
            shutil.rmtree(folder, ignore_errors=True)
        raise
    shutil.rmtree(folder, ignore_errors=True)


def found_once(encoder: SceneEncoder, picture: Image.Image, search: bool, folder: Path | None) -> Decomposition:
    """The regions of a picture, in about 12 kB on disk. They are kept under its pixels, so none can be stale."""
    if folder is None or encoder.segmenter.fingerprint is None:
        return encoder(picture, search, close_up=False)

    def compute() -> Tensors:
        scene = encoder(picture, search, close_up=False)
        labels = np.frombuffer(zlib.compress(scene.labels.numpy().tobytes(), 1), np.uint8)
        small = {"labels": torch.tensor(labels), "size": torch.tensor(scene.labels.shape)}
        return small | {"confidences": scene.confidences, "slots": scene.slots}

    kept = cached(folder, encoder.masks_key(picture, search), compute)
    labels = torch.tensor(np.frombuffer(zlib.decompress(kept["labels"].numpy().tobytes()), np.uint8))
    return Decomposition(
        labels.view(kept["size"].tolist()), kept["confidences"], kept["slots"], torch.empty(0), torch.empty(0)
    )
