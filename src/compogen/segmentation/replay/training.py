"""Trains the head from photographs alone: a teacher labels them, and its surest objects are replayed in crowds.

Features and targets are kept on disk under what they were computed from, so a stopped training goes on, and memory
holds only a few names for each photograph.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from compogen.backbones.patches import Grid, Patches
from compogen.compositing.crowds import Crowds, Labelled
from compogen.data.io.pictures import reduced
from compogen.runs.replay_config import ReplayTrainingConfig
from compogen.runs.settings import override
from compogen.segmentation.attention import AttentionSegmenter
from compogen.segmentation.encoder import SceneEncoder, scene_grid
from compogen.segmentation.replay.head import Head, inputs_of
from compogen.segmentation.replay.labelling import fit_to_cut, label
from compogen.segmentation.replay.loss import Targets, image_loss
from compogen.segmentation.replay.segmenter import ReplaySegmenter
from compogen.support.cache import cache_key, cached, entry, require_room
from compogen.support.devices import without_cudnn
from compogen.support.errors import CompogenError
from compogen.training.loop import Loss, Schedule, fit
from compogen.training.state import Checkpoint, read_tensors, seeded

STANDARDISED = 64  # photographs, from which the inputs' mean and deviation come
KEPT_PHOTOS = 32


class Photos(NamedTuple):
    image: Callable[[int], Image.Image]
    size: int

    def only(self, indices: np.ndarray) -> "Photos":
        return Photos(lambda place: self.image(int(indices[place])), len(indices))


class Example(NamedTuple):
    patches: Path
    targets: Path

    def read(self, device: torch.device) -> tuple[Patches, Targets]:
        patches, targets = ({name: part.to(device) for name, part in read_tensors(one)[0].items()} for one in self)
        return Patches(**patches), Targets(**targets)


@dataclass(frozen=True)
class Trainer:
    encoder: SceneEncoder  # which keeps its patches in a cache
    config: ReplayTrainingConfig

    def train(self, photos: Photos, checkpoints: Path) -> ReplaySegmenter:
        """From new weights. Each round labels the photographs again, and adds scenes to those of earlier rounds."""
        config, head, key = self.config, None, ""
        scenes: list[Example] = []
        self._require_room(photos)
        teacher = self.attention(photos)
        for number in range(config.rounds):
            real, crowds = self.label(photos, teacher)
            if not len(crowds.objects):
                raise CompogenError("No object could be cut out of these photographs. Give more, with clear objects.")
            scenes += self.replay(crowds, range(number * config.scenes, (number + 1) * config.scenes))
            checkpoints.mkdir(exist_ok=True)
            settings = config.model_dump(exclude={"rounds", "labels"})  # the examples' names stand for those
            key = cache_key(key, settings, *(file.name for one in real + scenes for file in one))
            head = head or self.untrained(real)
            segmenter = self.fit(head, real, scenes, Checkpoint(checkpoints / f"{key}.safetensors"))
            teacher = self.teacher(segmenter)
        return segmenter

    def attention(self, photos: Photos) -> SceneEncoder:
        """The first teacher, with the foreground that it learns from these photographs."""
        teacher = self.teacher(None)
        some = np.unique(np.linspace(0, photos.size - 1, teacher.config.foreground.examples).astype(int)).tolist()
        return teacher.with_foreground(teacher.learn_foreground((reduced(photos.image(at)) for at in some), len(some)))

    def label(self, photos: Photos, teacher: SceneEncoder) -> tuple[list[Example], Crowds]:
        """The photographs as examples, and the scenes that their objects can make."""
        config, by_attention = self.config.labels, isinstance(teacher.segmenter, AttentionSegmenter)

        def labelled(index: int) -> tuple[Labelled, Tensor, Tensor]:
            found = teacher(image := reduced(photos.image(index)), True, close_up=False)
            photo, regions = label(
                image, found, math.prod(scene_grid(image, teacher.config.patches)), by_attention, config
            )
            return photo, found.subject, functional.normalize(found.slots[regions])

        def work(index: int) -> tuple[Example, list[int], np.ndarray]:
            photo, subject, codes = labelled(index)
            fit, grid = fit_to_cut(photo, config), scene_grid(photo.image, teacher.config.patches)
            return self._example(photo, grid, subject), fit, codes[fit].numpy()

        examples, fits, codes = zip(*teacher.each("labelling", work, range(photos.size), photos.size), strict=True)
        objects = np.array([(index, number) for index, fit in enumerate(fits) for number in fit], int).reshape(-1, 2)
        photo = lru_cache(KEPT_PHOTOS)(lambda index: labelled(index)[0])
        return list(examples), Crowds(photo, photos.size, objects, np.concatenate(codes), self.config.crowds)

    def replay(self, crowds: Crowds, numbers: range) -> list[Example]:
        side = self.encoder.backbone.base.patch

        def work(number: int) -> Example:
            scene = crowds(np.random.default_rng([self.config.seed, number]), side)
            return self._example(scene, (scene.image.height // side, scene.image.width // side))

        return [*self.encoder.each("replaying", work, numbers, len(numbers))]

    def untrained(self, examples: list[Example]) -> Head:
        with seeded(self.config.seed):
            head = Head(self.config.head, self.encoder.backbone.width)
        some = examples[:: max(1, len(examples) // STANDARDISED)]
        inputs = torch.cat([inputs_of(one.read(torch.device("cpu"))[0]) for one in some]).float()
        head.mean, head.deviation = inputs.mean(dim=0), inputs.std(dim=0) + 1e-2
        return head

    def fit(
        self, head: Head, real: list[Example], scenes: list[Example], checkpoint: Checkpoint | None
    ) -> ReplaySegmenter:
        """Trains the head in place, and gives a copy of it as its stored weights make it."""
        config, backbone = self.config, self.encoder.backbone

        def loss(_: Tensor) -> Loss:
            examples = scenes if scenes and torch.rand(()) >= config.real else real
            with torch.autocast("cuda", enabled=False):  # places in an image need more than two digits
                return image_loss(head, *examples[torch.randint(len(examples), ())].read(backbone.device), config)

        schedule = Schedule(config.steps, config.learning_rate, clip=1.0, optimiser="muon", micro_batches=config.batch)
        schedule = replace(schedule, largest_matrix=head.stem.weight.numel())  # under Adam the stem learns far slower
        with without_cudnn():
            fit(head.to(backbone.device), loss, schedule, seed=config.seed + len(scenes), checkpoint=checkpoint)
        settings = backbone, self.encoder.config.proposals, config.labels.most
        return ReplaySegmenter.of(ReplaySegmenter(head, *settings).state(), *settings)

    def _require_room(self, photos: Photos) -> None:
        config, width = self.config, (1 + len(self.encoder.earlier)) * self.encoder.backbone.width
        counts = config.labels.patches or self.encoder.config.patches.most, sum(config.crowds.patches) / 2
        real, scene = (2 * count * (width + count) for count in counts)
        assert self.encoder.cache is not None
        require_room(self.encoder.cache, photos.size * real + config.rounds * config.scenes * scene)

    def teacher(self, segmenter: ReplaySegmenter | None) -> SceneEncoder:
        labels = self.config.labels
        patches = {"fewest": labels.patches, "most": labels.patches} if labels.patches else {}
        config = override(
            self.encoder.config, {"slots": 1 + labels.most if segmenter else labels.slots, "patches": patches}
        )
        return replace(self.encoder, config=config, segmenter=segmenter or AttentionSegmenter(config))

    def _example(self, scene: Labelled, grid: Grid, subject: Tensor | None = None) -> Example:
        folder, targets = self.encoder.cache, Targets.of(scene, grid, subject)
        assert folder is not None
        keys = self.encoder.patches_key(scene.image, grid), cache_key(*(part.numpy().tobytes() for part in targets))
        self.encoder.patches(scene.image, grid)
        cached(folder, keys[1], targets._asdict)
        return Example(*(entry(folder, key) for key in keys))
