"""Adapts a trained head to a user's own images, where a check that needs no masks says that it helps."""

import copy
from dataclasses import replace

import numpy as np
import torch
from PIL import Image

from compogen.compositing.crowds import Outline
from compogen.runs.replay_config import AdaptationConfig
from compogen.segmentation.encoder import SceneEncoder
from compogen.segmentation.replay.segmenter import ReplaySegmenter
from compogen.segmentation.replay.training import Example, Photos, Trainer
from compogen.support.cache import Tensors
from compogen.training.state import Checkpoint

HELD_OUT = 5  # one image in so many gives the scenes of the check, and is not trained on
FEWEST_OBJECTS = 5  # that can be cut out of the held-out images


def adapt(
    encoder: SceneEncoder,
    photos: Photos,
    config: AdaptationConfig,
    seed: int,
    checkpoint: Checkpoint | None,
    tracks: SceneEncoder | None = None,
) -> tuple[Tensors, str]:
    """The adapted weights, or none to keep the encoder's, and a sentence that says why.

    The teacher is `attention`, and the check is on replayed scenes. For frames of video the teacher is their `tracks`,
    and the check is on the last frames as they are.
    """
    before, config = encoder.segmenter, config.model_copy(update={"seed": config.seed + seed})
    if not isinstance(before, ReplaySegmenter) or not config.images:
        return {}, ""
    chosen = np.random.default_rng(config.seed).permutation(photos.size)[: config.images]
    chosen = chosen if tracks is None else np.sort(chosen)[::-1]
    held_out, train = (photos.only(part) for part in np.split(chosen, [max(1, len(chosen) // HELD_OUT)]))
    trainer = Trainer(replace(encoder, keeps_patches=True), config)
    teacher = tracks or trainer.attention(train)
    frames, crowds = trainer.label(held_out, teacher)
    if len(crowds.objects) < FEWEST_OBJECTS:
        return {}, "The segmenter was kept as it is: too few objects could be cut out to check another."
    checks = frames if tracks else trainer.replay(crowds, range(config.checks))
    old = replayed_overlap(before, checks, config)
    where = "Against the tracks of held-out frames" if tracks else "In scenes replayed from held-out images"
    found = f"{where}, its masks have a mean IoU of {old:.2f}"
    if old >= config.enough:
        return {}, f"The segmenter was kept as it is. {found}."
    real, crowds = trainer.label(train, teacher)
    scenes = trainer.replay(crowds, range(config.checks, config.checks + config.scenes))
    after = trainer.fit(copy.deepcopy(before.head), real, scenes, checkpoint)
    new = replayed_overlap(after, checks, config)
    if new < old + config.gain:
        return {}, f"The segmenter was kept as it is. {found}, and adapting it gave only {new:.2f}."
    return after.state(), f"The segmenter was adapted to these images. {found} before, and {new:.2f} after."


def replayed_overlap(segmenter: ReplaySegmenter, scenes: list[Example], config: AdaptationConfig) -> float:
    """The mean best overlap with the sure objects of those scenes, however many it may find in an image."""
    unbounded, overlaps = replace(segmenter, most=config.labels.most), []
    for scene in scenes:
        patches, targets = scene.read(torch.device("cpu"))
        sure = ((targets.objectness >= config.labels.cut) & (targets.outlines != Outline.NONE)).nonzero()
        truth = (targets.labels.flatten() == sure).float()
        masks = unbounded(Image.fromarray(targets.pixels.numpy()), patches).masks.cpu()
        found = torch.cat([truth.new_zeros(1, truth.shape[1]), (masks > 0.5).reshape(-1, truth.shape[1])])
        common = truth @ found.T
        overlaps += (common / (truth.sum(dim=1, keepdim=True) + found.sum(dim=1) - common)).amax(dim=1).tolist()
    return sum(overlaps) / max(1, len(overlaps))
