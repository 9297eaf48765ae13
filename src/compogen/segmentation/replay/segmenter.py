"""Chooses an image's objects among the head's proposals, and reads and writes the head's weights."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from compogen.backbones.patches import Backbone, Grid, Patches
from compogen.runs.folder import Stages
from compogen.runs.replay_config import HeadConfig
from compogen.runs.segmentation_config import ProposalConfig
from compogen.segmentation.interface import Masks
from compogen.segmentation.replay.head import CELL, Head, fine_masks, inputs_of, pixels_of
from compogen.support.cache import Tensors, cache_key
from compogen.support.errors import CompogenError
from compogen.training.state import read_tensors, seeded, under

PREFIX = "segmenter/"  # of its tensors, which a run keeps among its own
WEIGHTS = "segmenter.safetensors"
SHIPPED = Path(__file__).with_name(WEIGHTS)


@dataclass(frozen=True)
class ReplaySegmenter:
    head: Head
    backbone: Backbone
    config: ProposalConfig
    most: int  # objects in an image

    @classmethod
    def of(cls, state: Mapping[str, Tensor], backbone: Backbone, config: ProposalConfig, most: int) -> Self:
        if not suits(state, backbone):
            raise CompogenError(
                f"This segmenter was trained on another backbone than {backbone.base.name}. Give that backbone, use "
                "--segmenter attention, or train one for this backbone with `compogen train-segmenter`."
            )
        with seeded(0):  # or its first weights would move the user's random numbers on
            head = Head(HeadConfig.model_validate_json(bytes(state[f"{PREFIX}settings"].tolist())), backbone.width)
        head.load_state_dict(under(f"{PREFIX}head/", state))
        return cls(head.eval().to(backbone.device), backbone, config, most)

    def state(self) -> Tensors:
        """The weights in half precision, with all that is needed to use them."""
        weights = {f"head/{name}": part.cpu().half() for name, part in self.head.state_dict().items()}
        settings = torch.tensor(list(self.head.config.model_dump_json().encode()), dtype=torch.uint8)
        state = weights | {"settings": settings, "backbone": self.backbone.base.digest.cpu()}
        return {PREFIX + name: part for name, part in state.items()}

    @cached_property
    def fingerprint(self) -> str:
        return cache_key(self.config, *(part.numpy().tobytes() for part in self.state().values()))

    def __call__(self, image: Image.Image, patches: Patches) -> Masks:
        item = inputs_of(patches), patches.distances, pixels_of(image, patches.grid)
        return self.backbone.batched(self._find, item, patches.grid)

    def _find(self, items: list[tuple[Tensor, Tensor, Tensor]], _: Grid) -> list[Masks]:
        maps = self.head(*(torch.stack(parts).to(self.backbone.device) for parts in zip(*items, strict=True)))
        proposals, config, found = self.head.propose(maps), self.config, []
        for at in range(len(items)):
            logits, objectness = proposals.masks[at], maps.objectness[at].sigmoid()
            votes, confidences = choose(logits, proposals.overlap[at].sigmoid(), objectness, config, self.most)
            masks = maps.fine[at, :0]
            if len(votes):
                fine = fine_masks(votes[None] @ logits, votes[None] @ proposals.fine_queries[at], maps.fine[at, None])
                fine = fine[0] + config.growth
                masks = fine.sigmoid().amax(dim=0) * fine.softmax(dim=0)  # they compete for a pixel
            found.append(_ordered(masks.cpu(), confidences, maps.salience[at].sigmoid().cpu(), config))
        return found


def suits(state: Mapping[str, Tensor], backbone: Backbone) -> bool:
    return bytes(state[f"{PREFIX}backbone"].tolist()) == backbone.fingerprint


def read_state(name: str) -> Tensors:
    """The shipped weights for `replay`, or those in a folder from `train-segmenter` or `learn`."""
    if name == "replay":
        return read_tensors(SHIPPED)[0]
    run = Stages(name)
    if run.awaits("replay"):
        raise CompogenError(f"{name} is unfinished. Run its command again, which goes on where it stopped.")
    file = next(filter(Path.exists, [run.path / WEIGHTS, run.weights("replay"), run.weights("train")]), None)
    if file is None or not under(PREFIX, state := read_tensors(file)[0]):
        raise CompogenError(
            f"{name} holds no segmenter. Give a run of `learn` on photographs, or of `train-segmenter`."
        )
    return state


def choose(
    logits: Tensor, overlap: Tensor, objectness: Tensor, config: ProposalConfig, most: int
) -> tuple[Tensor, Tensor]:
    """Each object's weights [object, seed] over the proposals that agree on it, and its confidence.

    Args:
        logits: Masks [seed, patch], with a seed for every patch.
        overlap: [seed], the IoU that the head expects of each.
        objectness: [patch].
    """
    masks = (logits > 0).float()
    areas, common = masks.sum(dim=1).clamp(min=1), masks @ masks.T
    overlaps = common / (areas[:, None] + areas - common)
    agreement = (overlaps * masks).sum(dim=1) / areas  # all patches of a true object propose it alike
    stability = (logits > 1).sum(dim=1) / (logits > -1).sum(dim=1).clamp(min=1)
    parts = torch.stack([agreement, stability, overlap, masks @ objectness / areas])
    confidences = (parts ** parts.new_tensor(config.powers)[:, None]).prod(dim=0) * (parts[3] > config.scenery)
    left, masks, areas = confidences.cpu(), masks.cpu(), areas.cpu()
    chosen: list[int] = []
    taken = torch.zeros(masks.shape[1])
    while len(chosen) < most and left[best := int(left.argmax())] > config.least:
        chosen.append(best)
        taken = taken.maximum(masks[best])
        left = left * (masks @ taken / areas < config.taken)
    votes = (overlaps[chosen] > config.voting) * confidences
    return votes / votes.sum(dim=1, keepdim=True), confidences[chosen].cpu()


def _ordered(masks: Tensor, confidences: Tensor, salience: Tensor, config: ProposalConfig) -> Masks:
    """With the most prominent first. The subject is that one, and the others that are salient throughout."""
    cover = functional.avg_pool2d(masks[:, None], CELL).flatten(1)
    salient = cover @ salience.square()
    order = (salient * confidences).argsort(descending=True, stable=True)
    in_subject = (cover @ salience / cover.sum(dim=1) > config.subject)[order]
    in_subject[:1] = True
    return Masks(masks[order], confidences[order], masks[order][in_subject].sum(dim=0).clamp(max=1))
