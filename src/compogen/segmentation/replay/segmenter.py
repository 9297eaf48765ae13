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
WHOLE = 0.95  # a mask that covers more of its image is a wall, and no object
ABSENT = -1e4  # the logit of an object that only another image of the batch has
SHIPPED = Path(__file__).with_name(WEIGHTS)
FAST_WEIGHTS = SHIPPED.with_name("fast.safetensors")  # those, trained further on images of few patches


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
        segmenter = cls(head.eval().to(backbone.device), backbone, config, most)
        _ = segmenter.fingerprint  # or each of many threads would compute it
        return segmenter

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
        return self.backbone.batched(self.masks_of, (patches, pixels_of(image, patches.grid)), patches.grid)

    def masks_of(self, items: list[tuple[Patches, Tensor]], _: Grid) -> list[Masks]:
        """Of a batch, from each image's patches and `pixels_of` it. They are on the backbone's device."""
        given = ((inputs_of(patches), patches.distances, pixels) for patches, pixels in items)
        maps = self.head(*(torch.stack(parts).to(self.backbone.device) for parts in zip(*given, strict=True)))
        proposals, config = self.head.propose(maps), self.config
        scores = proposals.overlap.sigmoid(), maps.objectness.sigmoid()
        votes, confidences = choose(proposals.masks, *scores, config, self.most)
        if not votes.numel():
            return [Masks(fine[:0], fine.new_zeros(0), torch.zeros_like(fine[0])) for fine in maps.fine]
        fine = fine_masks(votes @ proposals.masks, votes @ proposals.fine_queries, maps.fine) + config.growth
        fine = fine.where(confidences[..., None, None] > 0, ABSENT)
        masks = fine.sigmoid().amax(dim=1, keepdim=True) * fine.softmax(dim=1)  # they compete for a pixel
        return _ordered(masks, confidences, maps.salience.sigmoid(), config)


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
    """Each object's weights [image, object, seed] over the proposals that agree on it, and its confidence.

    An image with fewer objects than another ends in some whose confidence is 0.

    Args:
        logits: Masks [image, seed, patch], with a seed for every patch.
        overlap: [image, seed], the IoU that the head expects of each.
        objectness: [image, patch].
    """
    masks, images = (logits > 0).float(), torch.arange(len(logits), device=logits.device)
    areas, common = masks.sum(dim=2).clamp(min=1), masks @ masks.mT
    overlaps = common / (areas[..., None] + areas[:, None] - common)

    def mean_inside(values: Tensor) -> Tensor:
        return (masks @ values[..., None])[..., 0] / areas

    agreement = (overlaps * masks).sum(dim=2) / areas  # all patches of a true object propose it alike
    stability = (logits > 1).sum(dim=2) / (logits > -1).sum(dim=2).clamp(min=1)
    parts = torch.stack([agreement, stability, overlap, mean_inside(objectness)], dim=2)
    confidences = (parts ** parts.new_tensor(config.powers)).prod(dim=2) * (parts[..., 3] > config.scenery)
    left, taken, chosen = confidences, torch.zeros_like(objectness), images.new_empty(len(images), 0)
    sureness: list[Tensor] = []
    while len(sureness) < most and ((best := left.max(dim=1)).values > config.least).any():
        chosen = torch.cat([chosen, best.indices[:, None]], dim=1)
        is_texture = areas[images, best.indices] > WHOLE * masks.shape[2]
        sureness.append(best.values * (best.values > config.least) * ~is_texture)
        taken = taken.maximum(masks[images, best.indices])
        left = left * (mean_inside(taken) < config.taken)
    votes = (overlaps[images[:, None], chosen] > config.voting) * confidences[:, None]
    return functional.normalize(votes, p=1, dim=2), torch.stack(sureness, dim=1) if sureness else left[:, :0]


def _ordered(masks: Tensor, confidences: Tensor, salience: Tensor, config: ProposalConfig) -> list[Masks]:
    """With the most prominent first. The subject is that one, and the others that are salient throughout."""
    cover, images = functional.avg_pool2d(masks, CELL).flatten(2), torch.arange(len(masks), device=masks.device)
    salient, mean = (cover @ torch.stack([salience.square(), salience], dim=2)).unbind(2)
    order = images[:, None], (salient * confidences).argsort(descending=True, stable=True)
    masks, confidences, in_subject = masks[order], confidences[order], (mean > config.subject * cover.sum(dim=2))[order]
    in_subject[:, 0] = True
    subjects = (masks * in_subject[..., None, None]).sum(dim=1).clamp(max=1)
    counts = (confidences > 0).sum(dim=1).tolist()
    return [Masks(masks[at, :count], confidences[at, :count], subjects[at]) for at, count in enumerate(counts)]
