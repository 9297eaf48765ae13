"""Scores every method of a run on small images, validates its slots, and chooses what its report shows."""

import hashlib
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from compogen import theory
from compogen.data.io.images import fitted_place, unpadded_place
from compogen.data.store.annotations import resized
from compogen.data.store.dataset import Dataset, sample, validation_frames
from compogen.interfaces.images import ImageModel
from compogen.interfaces.model import Method
from compogen.inversion.decoding import layout_of
from compogen.inversion.replaying import LEAST_AREA
from compogen.metrics.accuracy import tally
from compogen.metrics.overlap import segmentation_scores
from compogen.metrics.segmentation import foreground_ari
from compogen.nn.protocols import Decoded
from compogen.pipeline.opening import Job, ModelRun
from compogen.pipeline.scoring.measures import (
    Figures,
    Findings,
    Measured,
    Pattern,
    as_rows,
    caption,
    fixed_patterns,
    image_rows,
    is_annotated,
    known_means,
    majority,
    protocol_of,
    scored_images,
    true_caption,
    unscored,
)
from compogen.report.figures import paint_masks
from compogen.report.verdicts import FINAL_FIRST, mask_warning, score_warnings
from compogen.runs.folder import BASELINE, Row, Run
from compogen.runs.report_content import Gallery, Strip
from compogen.support.errors import CompogenError
from compogen.support.processes import by_first, from_each, in_any, team
from compogen.support.progress import progress
from compogen.training.frames import ImageSet, to_frames, to_labels
from compogen.training.loop import SECONDS_BETWEEN_SAVES
from compogen.training.state import deferred_interrupts, read_tensors, seeded, write_tensors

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


Inferred = tuple[Method, ImageModel, dict[str, tuple[ImageSet, Tensor]]]  # with each split's images and latents
LEAST_BOUND_ARI = 0.5
LEAST_BOUND_ACCURACY = 0.9
LEAST_MASK_SHARPNESS = 0.6
MOST_VALIDATED_MASKS = 64  # of each split
COLUMNS = 8


def score_small_images(job: Job, published: bool) -> Findings:
    run, dataset, device = job
    inferred: list[Inferred] = []
    for source in [*map(ModelRun, by_first(_baseline, run)), run]:
        methods = by_first(source.methods, published)
        models = {stage: source.load(stage, device) for stage in {method.stage for method in methods}}
        for method in methods:
            model, splits = models[method.stage], {}
            for split, indices in scored_images(dataset, run.config.test_images).items():
                images = model.frames(dataset, indices)
                splits[split] = images, stored_latents(source, model, method, split, images)
            inferred.append((method, model, splits))
    return by_first(_score_all, dataset, models.get(model.judged_after, models["train"]), inferred)


def _score_all(dataset: Dataset, trained: ImageModel, inferred: list[Inferred]) -> Findings:
    found, ours = Findings(notes=unscored(dataset)), dict[tuple[str, str], Scored]()
    for method, model, splits in inferred:
        measured: dict[str, Any] = {split: score(model, dataset, *both, True) for split, both in splits.items()}
        found.rows += image_rows(dataset, method.name, measured, model.fields(method))
        for split, scored in measured.items():
            ours.setdefault((method.name, split), scored)
            if method.name == "encoder" and split != "ood":
                figures, sentence = structure(scored, dataset)
                found.rows += as_rows(method.name, split, figures, model.fields(method))
                found.notes += [sentence] if sentence else []

    metrics, config = {row["metric"] for row in found.rows}, trained.config
    baselines = {"majority": partial(majority, dataset)} if "accuracy" in metrics else {}
    for name, pattern in fixed_patterns(dataset, config.slots).items():
        if "corloc" in metrics and not (name == "disc" and "fg-ari" in metrics):  # a disc suits lone objects
            baselines[name] = partial(fixed_masks, dataset, pattern)
    for name, measure in baselines.items():
        measured = {split: measure(part) for split, part in scored_images(dataset, config.test_images).items()}
        found.rows += image_rows(dataset, name, measured, trained.fields(None))
    # `fg-ari` is of whole frames, whatever the data asks for.
    found.rows = [row | {"protocol": "whole"} if row["metric"] == "fg-ari" else row for row in found.rows]

    held_out = trained.frames(dataset, validation_frames(dataset))
    validation = score(trained, dataset, held_out, trained.encode_all(held_out))
    found.warnings = validation_warnings(dataset, validation, ours, found.rows)
    found.galleries = galleries(dataset, validation, ours)
    return found


def _baseline(run: ModelRun) -> list[Path]:
    if not (run.path / BASELINE / "config.yaml").exists():
        return []
    baseline = Run(run.path / BASELINE)
    return [baseline.path] if baseline.data.hash == run.data.hash and baseline.has("train") else []


def validation_warnings(
    dataset: Dataset, validation: Scored, scores: dict[tuple[str, str], Scored], rows: list[Row]
) -> list[str]:
    """The gravest first. `scores` is keyed by method and split."""
    of_masks = None
    if validation.model.has_masks:
        final = next((name for name in FINAL_FIRST if any(key[0] == name for key in scores)), None)
        of_masks = _mask_warning(dataset, [validation, *(one for key, one in scores.items() if key[0] == final)])
    found = of_masks, *score_warnings(rows), _binding_warning(validation, of_masks is not None)
    return [warning for warning in found if warning]


@torch.no_grad()
def _mask_warning(dataset: Dataset, splits: list[Scored]) -> str | None:
    masks, indices = [], []
    for scored in splits:
        chosen = sample(np.arange(len(scored.images)), MOST_VALIDATED_MASKS)
        masks += [scored.model.masks(part) for part in scored.latents[chosen].split(scored.model.batch)]
        indices += scored.images.indices[chosen].tolist()
    # Not `dataset.ignored`, which holds annotations too.
    padding = np.ones((len(indices), *dataset.resolution), dtype=bool)
    for outside, index in zip(padding, indices, strict=True):
        known = dataset.photos is not None
        outside[picture_place(dataset, index) if known else unpadded_place(dataset.frames[index])] = False
    return mask_warning(np.concatenate(masks), padding, dataset.frames[indices])


def _binding_warning(validation: Scored, masks_failed: bool) -> str | None:
    """Why the slots seem not to have bound to objects, judged on seen combinations."""
    if not validation.model.has_masks:
        return None
    metrics = {name: value for name, (value, _) in validation.metrics().items()}
    signs = []
    if not masks_failed and ((validation.areas > LEAST_AREA).sum(axis=1) > 1).mean() < 0.5:
        signs.append("one slot paints nearly all of most images")
    if validation.sharpness.mean() < LEAST_MASK_SHARPNESS:
        signs.append("the slots share most pixels")
    if metrics.get("fg-ari", 1) < LEAST_BOUND_ARI:
        signs.append(f"foreground ARI is {metrics['fg-ari']:z.2f}")
    if metrics.get("accuracy/objects", 1) < LEAST_BOUND_ACCURACY:
        signs.append(f"only {metrics['accuracy/objects']:.0%} of objects are named correctly")
    if not signs:
        return None
    if metrics.get("accuracy/objects", 0) >= LEAST_BOUND_ACCURACY:
        return f"The slots name the objects, but their masks do not outline them: on val, {'; '.join(signs)}."
    return (
        f"The slots have not bound to objects: on val, {'; '.join(signs)}. Look at the masks, then "
        f"{validation.model.binding_remedy}."
    )


@torch.no_grad()
def galleries(dataset: Dataset, validation: Scored, scores: dict[tuple[str, str], Scored]) -> list[Gallery]:
    """`scores` is keyed by method and split."""
    found = []
    if validation.model.reconstructs:
        shown = np.arange(len(validation.images))[:: max(1, len(validation.images) // COLUMNS)][:COLUMNS]
        decoded = _decoded(validation.model, validation.latents[shown], "decoded")
        strips = [_inputs(dataset, validation, shown), *decoded]
        text = "Validation images, their reconstructions from the encoder's slots, and the slot of each pixel."
        found.append(Gallery(title="Reconstructions and masks", text=text, strips=strips))

    split = next((split for split in ("ood", "id", "test") if any(key[1] == split for key in scores)), "")
    if ("search", split) in scores:
        found.append(_search(dataset, scores["encoder", split], scores["search", split], split))
    if ("replay", split) in scores:
        found.append(_replayed(validation))
    best = next((name for name in ("replay+search", "search", "supervised") if (name, split) in scores), None)
    if best:
        found.append(_failures(dataset, scores[best, split], best, split))
    return found


def _inputs(dataset: Dataset, scored: Scored, shown: np.ndarray) -> Strip:
    captions = [true_caption(dataset, index) for index in scored.images.indices[shown]]
    return Strip.of("image", to_frames(scored.images.pixels(shown)), captions)


def _named(model: ImageModel, latents: Tensor) -> list[str]:
    return [
        caption([thing.name for thing in objects], background.name if background else None)
        for objects, background in model.things(latents)
    ]


def _decoded(model: ImageModel, latents: Tensor, label: str) -> list[Strip]:
    return _shown(model, model.decoder(latents), label, _named(model, latents))


def _shown(model: ImageModel, decoded: Decoded, label: str, names: list[str] | None) -> list[Strip]:
    values, masks, _ = decoded
    if model.decodes_features and masks is not None:  # which are not pictures, so the masks stand for them
        return [Strip.of(label, paint_masks(masks.cpu().numpy()), names)]
    strips = [Strip.of(label, to_frames(values), names)]
    return strips if masks is None else [*strips, Strip.of("masks", paint_masks(masks.cpu().numpy()))]


def _search(dataset: Dataset, before: Scored, after: Scored, split: str) -> Gallery:
    shown = np.argsort(after.errors - before.errors)[:COLUMNS]
    strips = [
        _inputs(dataset, before, shown),
        _decoded(before.model, before.latents[shown], "encoder")[0],
        *_decoded(after.model, after.latents[shown], "after search"),
    ]
    text = f"The {split.upper()} images whose reconstruction search improves most, without replay."
    return Gallery(title="Before and after search", text=text, strips=strips)


def _replayed(validation: Scored) -> Gallery:
    model = validation.model
    with seeded(0, model.device):
        scenes, latents = model.replayed_scenes(validation.images, validation.latents, COLUMNS)
    names = None if latents is None else _named(model, latents)
    text = "Scenes like those that replay trains on: objects and backgrounds from different images."
    return Gallery(title="Replayed scenes", text=text, strips=_shown(model, scenes, "replayed", names))


def _failures(dataset: Dataset, scored: Scored, method: str, split: str) -> Gallery:
    nothing = np.zeros(len(scored.images))
    mistakes = scored.counts.errors if scored.counts else nothing
    shown = np.lexsort((-scored.errors if len(scored.errors) else nothing, -mistakes))[:COLUMNS]
    strips, latents = [_inputs(dataset, scored, shown)], scored.latents[shown]
    if scored.model.reconstructs:
        strips += _decoded(scored.model, latents, method)
    else:
        strips.append(Strip.of(method, to_frames(scored.images.pixels(shown)), _named(scored.model, latents)))
    text = f"The {split.upper()} images that {method} reconstructs worst."
    if scored.counts:
        text = (
            f"{method} makes a mistake on {np.count_nonzero(mistakes):,} of {len(mistakes):,} {split.upper()} images. "
            "Those with most mistakes come first, then those reconstructed worst."
        )
    return Gallery(title="Worst failures", text=text, strips=strips)
