"""The segmenters' masks, as `segment` finds them. Features are cached, so a second segmenter is scored sooner.

python -m benchmarks.segmenter masks DATA             mBO, FG-ARI and recall on a dataset's test images
python -m benchmarks.segmenter precision JSON IMAGES  COCO's mask AP, without classes
python -m benchmarks.segmenter salient IMAGES MASKS   the IoU of object 1 with masks of the same names
python -m benchmarks.segmenter study IMAGES DATA      the head trained with and without replayed scenes
python -m benchmarks.segmenter fast IMAGES FILE       makes the weights of `segment --fast`
"""

import itertools
import math
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np
import pycocotools.mask
import tyro
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import compogen
from compogen.backbones.kernels import ROUGH
from compogen.data import list_images
from compogen.data.io.pictures import as_image
from compogen.data.splits.scorable import scorable
from compogen.interfaces.model import Prediction
from compogen.metrics.segmentation import central_disc
from compogen.pipeline.scoring.photos import measured, outcomes
from compogen.runs.replay_config import ReplayTrainingConfig
from compogen.runs.segmentation_config import PHOTO_SLOTS, SegmentationConfig
from compogen.runs.settings import override
from compogen.segmentation.encoder import SceneEncoder
from compogen.segmentation.replay.training import Photos, Trainer
from compogen.support.devices import choose_device
from compogen.support.memory import keep_freed_memory
from compogen.training.state import write_tensors

Found = tuple[np.ndarray, list[float]]  # labels, and each object's confidence


def _found(images: Iterator[Image.Image], segmenter: str, slots: int, search: bool = True) -> Iterator[Found]:
    encoder = SceneEncoder.of(SegmentationConfig(segmenter=segmenter, slots=slots), choose_device("auto")).remembering()

    def find(image: Image.Image) -> Found:
        scene = encoder(image, search, close_up=False)
        return scene.mask((image.height, image.width)), scene.confidences.tolist()

    return encoder.map(find, images)


def masks(
    data: Path,
    /,
    segmenter: str = "replay",
    slots: int = PHOTO_SLOTS,
    protocol: Literal["whole", "spot"] = "whole",
    no_search: bool = False,
) -> None:
    dataset = scorable(data)
    dataset.protocol = protocol
    found = outcomes(
        dataset,
        np.concatenate([dataset.splits["id"], dataset.splits["ood"]]),
        lambda images: (Prediction.plain([], one[0]) for one in _found(iter(images), segmenter, slots, not no_search)),
        "scoring",
    )
    print(
        ", ".join(f"{name} {value:.3f} of {count}" for name, (value, count) in measured(found, False).metrics().items())
    )


def precision(annotations: Path, images: Path, /, segmenter: str = "replay") -> None:
    truth, results = COCO(annotations), []
    found = _found((as_image(images / one["file_name"]) for one in truth.imgs.values()), segmenter, PHOTO_SLOTS)
    for number, (labels, confidences) in zip(truth.imgs, found, strict=True):
        for slot, score in enumerate(confidences, start=1):
            runs = pycocotools.mask.encode(np.asfortranarray(labels == slot))
            results.append({"image_id": number, "category_id": min(truth.cats), "segmentation": runs, "score": score})
    truth.dataset.setdefault("info", {})  # which pycocotools copies
    scoring = COCOeval(truth, truth.loadRes(results), "segm")
    scoring.params.useCats = 0
    scoring.evaluate()
    scoring.accumulate()
    scoring.summarize()


def salient(images: Path, truths: Path, /, segmenter: str = "replay") -> None:
    files, overlaps = list_images(images), []
    for file, (labels, _) in zip(files, _found(map(as_image, files), segmenter, PHOTO_SLOTS), strict=True):
        truth = np.asarray(Image.open(truths / f"{file.stem}.png").convert("L")) > 127
        overlaps.append(
            [(one & truth).sum() / (one | truth).sum() for one in (labels == 1, central_disc(truth.shape) > 0)]
        )
    print("object 1: {:.3f}, a central disc: {:.3f}".format(*np.mean(overlaps, axis=0)), f"of {len(files)}")


def study(
    images: Path,
    data: Path,
    /,
    counts: tuple[int, ...] = (100, 300, 1000, 3000),
    seeds: tuple[int, ...] = (0, 1, 2),
    scenes: int = 400,
    steps: int = 500,
    arms: tuple[Literal["replay", "crops"], ...] = ("replay", "crops"),
) -> None:
    """Both heads train for as many steps on as many distinct images, which are scenes or else crops of photographs."""
    crops = {"crowds.mosaic": 0, "crowds.groups": 0, "crowds.vacant": 0}
    for seed, count, name in itertools.product(seeds, counts, arms):
        settings = crops if name == "crops" else {}
        files = np.random.default_rng(seed).permutation(np.array(list_images(images, recursive=True)))[:count]
        sizes = {"rounds": 1, "scenes": scenes, "steps": steps, "seed": seed, "real": 0.5, "crowds.patches": (256, 384)}
        with tempfile.TemporaryDirectory() as folder:
            trained = compogen.train_segmenter(files.tolist(), Path(folder, "head"), settings=settings | sizes)
            print(f"{len(files)} photographs, seed {seed}, {name}: ", end="", flush=True)
            masks(data, str(trained), slots=7, protocol="spot")


def fast(images: Path, out: Path, /, photographs: int = 430, scenes: int = 800) -> None:
    """The default head goes on learning from small scenes. It labels the photographs itself, at its usual size."""
    crowds = {"patches": (140, 220), "size": (0.16, 0.7), "tiles": 4, "groups": 3, "members": 4}
    config = override(ReplayTrainingConfig(), {"seed": 100, "learning_rate": 1.5e-3, "crowds": crowds})
    encoder = SceneEncoder.of(SegmentationConfig(segmenter="replay"), choose_device("auto"), ROUGH).remembering()
    trainer, files = Trainer(replace(encoder, keeps_patches=True), config), list_images(images)
    files = files[:: math.ceil(len(files) / photographs)]
    photos = Photos(lambda index: as_image(files[index]), len(files))
    real, crowds = trainer.label(photos, trainer.teacher(encoder.segmenter))
    tuned = trainer.fit(encoder.segmenter.head.train(), real, trainer.replay(crowds, range(scenes)), None)
    write_tensors(out, tuned.state())


if __name__ == "__main__":
    keep_freed_memory()  # as the command line does
    commands = masks, precision, salient, study, fast
    tyro.extras.subcommand_cli_from_dict({command.__name__: command for command in commands})
