"""Trains the `replay` segmenter from folders of photographs."""

import os
import shutil
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from compogen.backbones.patches import BACKBONE
from compogen.data.io.pictures import as_image, image_files
from compogen.runs.replay_config import ReplayTrainingConfig
from compogen.runs.segmentation_config import SegmentationConfig
from compogen.runs.settings import override
from compogen.segmentation.encoder import SceneEncoder
from compogen.segmentation.replay.segmenter import WEIGHTS
from compogen.segmentation.replay.training import Photos, Trainer
from compogen.support.devices import choose_device
from compogen.support.errors import plain_arguments
from compogen.support.files import PathLike, new_folder, work_path, write_json
from compogen.training.state import write_tensors


@plain_arguments
def train_segmenter(
    images: PathLike | Iterable[PathLike],
    out: PathLike,
    *,
    backbone: PathLike = BACKBONE,
    settings: Mapping[str, Any] | None = None,
    device: str = "auto",
) -> Path:
    """Train a segmenter from photographs alone, by replay. `segmenter=out` then uses it.

    Args:
        images: Folders or files of photographs. Thousands are best, of which many show one clear object.
        out: A new folder for `segmenter.safetensors` and `training.json`. After a stop, the same call goes on.
        backbone: A DINOv2, as a Hub name or a folder.
        settings: By dotted name, such as `steps`, `scenes`, `rounds` and `seed`.
        device: auto, cpu, cuda or mps.

    Returns:
        `out`.

    Example:
        >>> found = compogen.segment("street.jpg", segmenter=compogen.train_segmenter("photos", "my-segmenter"))
    """
    config, checkpoints = override(ReplayTrainingConfig(), settings or {}), work_path(Path(out), "training")
    files = image_files([Path(one) for one in ([images] if isinstance(images, str | os.PathLike) else images)])
    with new_folder(Path(out)) as folder:
        encoder = SceneEncoder.headless(override(SegmentationConfig(), {"backbone": backbone}), choose_device(device))
        trainer = Trainer(replace(encoder.remembering(), earlier=config.head.earlier, keeps_patches=True), config)
        segmenter = trainer.train(Photos(lambda index: as_image(files[index]), len(files)), checkpoints)
        write_tensors(folder / WEIGHTS, segmenter.state())
        record = {"photographs": len(files), "backbone": encoder.backbone.weights.source}
        write_json(folder / "training.json", record | {"settings": config.model_dump()})
    shutil.rmtree(checkpoints)
    return Path(out)
