"""Chooses the pictures that a report leads with."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from compogen.data.io.overlays import at_side, overlay, with_boxes
from compogen.data.store.annotations import Annotation
from compogen.data.store.dataset import Dataset, place_names
from compogen.interfaces.model import Prediction
from compogen.interfaces.pictures import Examples, PictureModel
from compogen.pipeline.measures import has_boxes_alone
from compogen.pipeline.pictures.scoring import Outcome
from compogen.runs.report_content import Gallery, Strip

COLUMNS = 6
TILE = 240


def galleries(dataset: Dataset, model: PictureModel, found: list[Outcome], replayed: Examples | None) -> list[Gallery]:
    """`found` is the final method's. `replayed` holds the pictures that replay drew on, if it has run."""
    spread = [found[place] for place in np.unique(np.linspace(0, len(found) - 1, COLUMNS).astype(int))]
    text = "Pictures at even steps through those scored."
    title = "Objects found" if model.has_masks else "Classes named"
    shown = [Gallery(title=title, text=text, strips=_strips(dataset, model, spread, with_encoder=True))]
    if replayed is not None and (scenes := model.replayed_scenes(replayed, COLUMNS)):
        labels = "object from", "background from", "replayed"
        strips = [strip_of(label, row) for label, row in zip(labels, zip(*scenes, strict=True), strict=True)]
        text = "Some of the scenes that replay trained on. A bad cut-out here teaches the wrong thing."
        shown.append(Gallery(title="Replayed scenes", text=text, strips=strips))

    wrong = [one for one in found if one.counts and one.counts.errors.any()]
    name = _judged_by(dataset)
    masked = [one for one in found if not np.isnan(one.scores.get(name.lower(), np.nan))]
    worst = {
        "Worst mistakes": (
            sorted(wrong, key=lambda one: -one.confidence),
            f"{len(wrong):,} of {len(found):,} pictures are named wrongly. These are the most confident.",
        ),
        "Worst masks": (
            sorted(masked, key=lambda one: one.scores[name.lower()]),
            f"The pictures with the lowest {name}.",
        ),
        "Least like training": (
            sorted(found, key=lambda one: -one.surprise),
            "The pictures that are farthest from any in training. Trust the model least on these.",
        ),
    }
    for title, (ranked, text) in worst.items():
        if ranked:
            shown.append(Gallery(title=title, text=text, strips=_strips(dataset, model, ranked[:COLUMNS])))
    return shown


def _strips(dataset: Dataset, model: PictureModel, chosen: list[Outcome], with_encoder: bool = False) -> list[Strip]:
    pictures = [dataset.picture(one.episode) for one in chosen]
    strips = [strip_of("picture", pictures, [_truth(dataset, one.episode) for one in chosen])]
    searches = sorted({bool(method.search) for method in model.methods(model.config)})
    for search in searches if with_encoder else searches[-1:]:
        found, label = list(model.predictions(pictures, search)), "after search" if search else "encoder"
        strips.append(strip_of(label, pictures, list(map(_answer, found)), [one.mask for one in found]))
    if truths := [truth for one in chosen if (truth := dataset.annotation(one.episode))]:
        framed = [with_boxes(at_side(picture, TILE), truth) for picture, truth in zip(pictures, truths, strict=True)]
        masks = [None if len(truth.boxed) == len(truth.classes) else _numbered(truth.outlined()) for truth in truths]
        name = _judged_by(dataset)
        scores = [one.scores.get(name.lower(), np.nan) for one in chosen]
        strips.append(strip_of("true", framed, ["" if np.isnan(one) else f"{name} {one:.2f}" for one in scores], masks))
    return strips


def _judged_by(dataset: Dataset) -> str:
    return "recall" if has_boxes_alone(dataset) else "mBO"


def _numbered(truth: Annotation) -> np.ndarray:
    return (truth.instances * np.arange(1, len(truth.instances) + 1)[:, None, None]).max(axis=0, initial=0)


def strip_of(
    label: str,
    pictures: Sequence[Image.Image],
    captions: list[str] | None = None,
    masks: Sequence[np.ndarray | None] | None = None,
) -> Strip:
    tiles = np.full((len(pictures), TILE, TILE, 3), 255, dtype=np.uint8)
    for tile, picture, mask in zip(tiles, pictures, masks or [None] * len(pictures), strict=True):
        small = at_side(picture, TILE)
        left = (TILE - small.width) // 2  # and at the foot, beside its caption
        tile[TILE - small.height :, left : left + small.width] = np.asarray(
            small if mask is None else overlay(small, mask)
        )
    return Strip.of(label, tiles, captions)


def _truth(dataset: Dataset, episode: int) -> str:
    if (labels := dataset.labels) is None:
        return ""
    behind = [f"on {labels.background_names[labels.background[episode]]}"] if labels.background[episode] >= 0 else []
    return "\n".join([*place_names(labels, episode).values(), *behind])


def _answer(found: Prediction) -> str:
    return "\n".join([thing.name for thing in found.objects] + ["(flagged)"] * found.unexplained)
