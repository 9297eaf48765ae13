"""Finds the latents of small images, keeps them in the run, and scores what they decode to."""

import hashlib
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from compogen import theory
from compogen.data.io.images import fitted_place
from compogen.data.store.annotations import resized
from compogen.data.store.dataset import Dataset
from compogen.interfaces.images import ImageModel
from compogen.interfaces.model import Method
from compogen.inversion.decoding import layout_of
from compogen.metrics.accuracy import tally
from compogen.metrics.overlap import segmentation_scores
from compogen.metrics.segmentation import foreground_ari
from compogen.pipeline.opening import ModelRun
from compogen.pipeline.scoring.measures import (
    Figures,
    Measured,
    Pattern,
    is_annotated,
    known_means,
    protocol_of,
)
from compogen.support.errors import CompogenError
from compogen.support.processes import by_first, from_each, in_any, team
from compogen.support.progress import progress
from compogen.training.frames import to_labels
from compogen.training.image_set import ImageSet
from compogen.training.interruption import deferred_interrupts
from compogen.training.loop import SECONDS_BETWEEN_SAVES
from compogen.training.state import read_tensors, write_tensors

OVERLAPS = "mbo", "miou", "corloc", "recall"


@dataclass(frozen=True, kw_only=True)
class Scored(Measured):
    """An array is empty where the model cannot give it."""

    model: ImageModel
    images: ImageSet
    latents: Tensor
    errors: np.ndarray
    areas: np.ndarray  # [image, slot], the share of pixels that each slot wins
    sharpness: np.ndarray  # the mean weight of a pixel's winning slot


@torch.no_grad()
def score(model: ImageModel, dataset: Dataset, images: ImageSet, latents: Tensor, overlaps: bool = False) -> Scored:
    counts, indices = None, images.indices
    if model.readout is not None and (labels := dataset.labels) is not None:
        named = model.classes.name(model.readout(latents))
        counts = tally(named.objects, named.background, labels.objects[indices], labels.background[indices])

    batches = []
    for part in images.parts(model.batch) if model.reconstructs else ():
        values, masks, _ = model.decoder(latents[part])
        found = {"errors": (values - images[part]).square().mean(dim=(1, 2, 3)).cpu().numpy()}
        if masks is not None:
            segments = to_labels(masks, dataset.resolution)
            found["sharpness"] = masks.amax(dim=1).mean(dim=(1, 2)).cpu().numpy()
            found["areas"] = (segments[..., None] == np.arange(latents.shape[1])).mean(axis=(1, 2))
            if is_annotated(dataset):
                ordered = segments if layout_of(model.decoder) else background_first(segments)
                found |= mask_scores(dataset, indices[part.numpy()], ordered, overlaps)
        batches.append(found)
    scores = {name: np.concatenate([one[name] for one in batches]) for name in (batches[0] if batches else ())}
    kept = {name: scores.pop(name, np.empty(0)) for name in ("errors", "areas", "sharpness")}
    scores["mse/features" if model.decodes_features else "mse"] = kept["errors"]
    return Scored(indices, scores, counts, True, model=model, images=images, latents=latents, **kept)


def picture_place(dataset: Dataset, index: int) -> tuple[slice, slice]:
    """The rows and columns of a frame that `dataset.picture(index)` fills."""
    height, width = dataset.resolution if dataset.photos is None else dataset.photos.sizes[index].tolist()
    return fitted_place((height, width), dataset.resolution)


def mask_scores(dataset: Dataset, indices: np.ndarray, masks: np.ndarray, overlaps: bool) -> dict[str, np.ndarray]:
    """Of masks [image, H, W] over frames, where 0 is the background. The `overlaps` are slow on large annotations."""
    found = [_overlaps(dataset, *pair) for pair in zip(indices.tolist(), masks, strict=True) if overlaps]
    scores = {name: np.array([one.get(name, np.nan) for one in found]) for name in OVERLAPS}
    if dataset.masks is None:
        return scores
    truth = dataset.masks[indices] if dataset.ignored is None else dataset.masks[indices] * ~dataset.ignored[indices]
    return {"fg-ari": foreground_ari(masks, truth)} | scores


def _overlaps(dataset: Dataset, index: int, mask: np.ndarray) -> dict[str, float]:
    truth = dataset.annotation(index)
    assert truth is not None
    height, width = truth.void.shape
    inside = resized(mask[picture_place(dataset, index)], (height, width))
    return segmentation_scores(inside, truth, protocol_of(dataset))


def fixed_masks(dataset: Dataset, draw: Pattern, indices: np.ndarray) -> Measured:
    """The baseline that draws one pattern over every picture."""
    masks, draw = np.zeros((len(indices), *dataset.resolution), dtype=np.uint8), cache(draw)
    for mask, index in zip(masks, indices.tolist(), strict=True):
        inside = mask[picture_place(dataset, index)]
        inside[:] = draw(inside.shape)
    return Measured(indices, mask_scores(dataset, indices, masks, overlaps=True))


def background_first(masks: np.ndarray) -> np.ndarray:
    """For slots without roles: the one that holds most of an image's border trades numbers with 0."""
    borders = np.concatenate([masks[:, 0], masks[:, -1], masks[:, :, 0], masks[:, :, -1]], axis=1)
    behind = np.array([np.bincount(border).argmax() for border in borders])[:, None, None]
    return np.where(masks == behind, 0, np.where(masks == 0, behind, masks))


def structure(scored: Scored, dataset: Dataset) -> tuple[Figures, str | None]:
    """J-ARI, JIS and interaction strengths with their image counts, and a sentence on the interaction degree."""
    model = scored.model
    count = min(model.config.theory_images, len(scored.images))
    shown = np.linspace(0, len(scored.images) - 1, count).astype(int)
    latents = scored.latents[shown]
    if not model.reconstructs or count < 2 or latents.shape[1] < 2 or (latents == latents[:1]).all():
        return {}, None

    truth = None
    if dataset.masks is not None:
        stored = torch.from_numpy(dataset.masks[scored.images.indices[shown]])
        truth = functional.interpolate(stored[:, None], scored.images[shown].shape[2:], mode="nearest-exact")[:, 0]
    masks = theory.jacobian_masks(model.decoder, latents, only=truth)
    scores = {"jis": theory.jis(masks, truth)} | ({} if truth is None else {"j-ari": theory.j_ari(masks, truth)})
    found = known_means(scores)

    strengths, degree = theory.interaction(model.decoder, latents)
    found |= {f"interaction/{order}": (strength, count) for order, strength in strengths.items()}
    by_order = ", ".join(f"{strength:.3f} at order {order}" for order, strength in strengths.items())
    jacobian = "".join(f" {name.upper()} is {found[name][0]:.2f}." for name in ("j-ari", "jis") if name in found)
    return found, (
        f"The decoder's interaction degree is {f'at least {max(strengths)}' if degree is None else degree}: "
        f"on a scale from 0 to 1, its slots interact by {by_order}.{jacobian}"
    )


def stored_latents(run: ModelRun, model: ImageModel, method: Method, split: str, images: ImageSet) -> Tensor:
    """The method's latents for `images`, computing only those that the run does not hold yet.

    Several processes take a batch each in turn, so the batches are those of one process.
    """
    path = run.path / "latents" / f"{method.name}-{method.variant}-{split}.safetensors"
    source = by_first(_source, run, method, images)
    latents = by_first(_read_latents, path, source, model.shape)
    if len(latents) >= len(images):
        return latents[: len(images)].to(model.device)

    parts, saved_at = images.parts(model.batch, len(latents)), time.monotonic()
    title = f"{method.name} on {split}"
    with progress(title, len(images), len(latents)) as advance, deferred_interrupts(True) as interrupted:
        for first in range(0, len(parts), team().size):
            own = parts[first + team().rank :][:1]
            inferred = [model.infer(images.inputs(part), images[part], method.search).cpu() for part in own]
            found = torch.cat([batch for batches in from_each(inferred) for batch in batches])
            latents = torch.cat([latents, found])
            advance(len(found))
            stopping = in_any(interrupted.is_set())
            if in_any(stopping or len(latents) == len(images) or time.monotonic() - saved_at > SECONDS_BETWEEN_SAVES):
                by_first(_write_latents, path, latents, source)
                saved_at = time.monotonic()
            if stopping:
                raise KeyboardInterrupt
    return latents.to(model.device)


def _source(run: ModelRun, method: Method, images: ImageSet) -> dict[str, str]:
    with run.weights(method.stage).open("rb") as weights:
        digest = hashlib.file_digest(weights, "sha256")
    digest.update(images.indices.tobytes() + run.config.model_dump_json().encode())
    return {"source": digest.hexdigest()}


def _read_latents(path: Path, source: dict[str, str], shape: tuple[int, int]) -> Tensor:
    """Empty where the file is absent, stale or damaged, so that they are computed again."""
    with suppress(CompogenError, KeyError):
        tensors, notes = read_tensors(path)
        if notes == source and tensors["latents"].shape[1:] == shape:
            return tensors["latents"]
    return torch.empty(0, *shape)


def _write_latents(path: Path, latents: Tensor, source: dict[str, str]) -> None:
    path.parent.mkdir(exist_ok=True)
    write_tensors(path, {"latents": latents}, source)
