"""Chooses the pictures of an image run's report."""

import numpy as np
import torch
from torch import Tensor

from compogen.data.store.dataset import Dataset
from compogen.interfaces.images import ImageModel
from compogen.nn.protocols import Decoded
from compogen.pipeline.frames.scoring import Scored
from compogen.report.colours import paint_masks
from compogen.runs.report_content import Gallery, Strip
from compogen.training.frames import to_frames
from compogen.training.state import seeded

COLUMNS = 8


@torch.no_grad()
def galleries(dataset: Dataset, validation: Scored, scores: dict[tuple[str, str], Scored]) -> list[Gallery]:
    """`scores` is keyed by method and split."""
    found = []
    if validation.model.reconstructs:
        shown = np.arange(len(validation.images))[:: max(1, len(validation.images) // COLUMNS)][:COLUMNS]
        strips = [
            _inputs(dataset, validation, shown),
            *_decoded(validation.model, validation.latents[shown], "decoded"),
        ]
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
    captions = None
    if labels := dataset.labels:
        captions = [
            _caption(
                [labels.object_names[number] for number in labels.objects[index] if number >= 0],
                labels.background_names[labels.background[index]] if labels.background[index] >= 0 else None,
            )
            for index in scored.images.indices[shown]
        ]
    return Strip.of("image", to_frames(scored.images.pixels(shown)), captions)


def _caption(objects: list[str], background: str | None) -> str:
    return "\n".join(sorted(objects) + ([f"on {background}"] if background else []))


def _named(model: ImageModel, latents: Tensor) -> list[str]:
    return [
        _caption([thing.name for thing in objects], background.name if background else None)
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
    strips = [_inputs(dataset, scored, shown)]
    if not scored.model.reconstructs:
        strips.append(
            Strip.of(method, to_frames(scored.images.pixels(shown)), _named(scored.model, scored.latents[shown]))
        )
    else:
        strips += _decoded(scored.model, scored.latents[shown], method)
    text = f"The {split.upper()} images that {method} reconstructs worst."
    if scored.counts:
        text = (
            f"{method} makes a mistake on {np.count_nonzero(mistakes):,} of {len(mistakes):,} {split.upper()} images. "
            "Those with most mistakes come first, then those reconstructed worst."
        )
    return Gallery(title="Worst failures", text=text, strips=strips)
