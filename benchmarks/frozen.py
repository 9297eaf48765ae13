"""An epoch of the `features` preset on a frozen base encoder."""

from unittest import mock

import torch
from torch import Tensor

from benchmarks.bench import Bench
from benchmarks.measuring import Comparison, measure
from compogen.backbones.pretrained import PretrainedBackbone
from compogen.training.batches import Batches, Rows
from compogen.training.frames import ImageBatch, ImageSet

SCENES = 300


def epoch(bench: Bench) -> Comparison:
    data, settings = bench.data("creatures", SCENES), {"encoder.base": bench.base}
    cached = bench.training("features", data, settings)
    base = next(module for module in cached.model.modules() if isinstance(module, PretrainedBackbone))

    def recomputed(images: ImageSet, size: int) -> Batches[ImageBatch]:
        def assemble(places: Tensor) -> ImageBatch:
            with torch.no_grad():
                features = base(images.pixels(places))
            return ImageBatch(places, features, features)

        return Batches([Rows(images.indices, images.device)], size, lambda places, _: assemble(places))

    with mock.patch.object(ImageSet, "batches", recomputed):
        uncached = bench.training("features", data, settings)
    count = len(data.splits["train"])
    steps = count / len(cached.batches().places)
    ours, plain = (measure(training.stepper(), bench.device).times(steps) for training in (cached, uncached))
    return Comparison(ours, plain, f"{count} images in {base.grid[0]} x {base.grid[1]} patches, once the cache is full")
