"""Scores a model that sees photographs at their own size beside its baselines, and chooses what its report shows."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from PIL import Image

from compogen.data.io.overlays import at_side, overlay, with_boxes
from compogen.data.store.annotations import Annotation, resized
from compogen.data.store.dataset import ABSENT, MOST_VALIDATED, Dataset, validation_frames
from compogen.interfaces.model import Prediction
from compogen.interfaces.pictures import Baseline, Examples, Infer, PictureModel
from compogen.metrics.accuracy import Tally, tally
from compogen.metrics.overlap import BOX_SCORES, segmentation_scores
from compogen.pipeline.opening import Job
from compogen.pipeline.scoring.measures import (
    Findings,
    Measured,
    Pattern,
    fixed_patterns,
    has_boxes_alone,
    image_rows,
    is_annotated,
    majority,
    protocol_of,
    scored_images,
    true_caption,
    unscored,
)
from compogen.report.verdicts import mask_warning, score_warnings
from compogen.runs.report_content import Gallery, Strip
from compogen.support.processes import divided_map
from compogen.support.progress import with_progress

SKETCH = 64, 64
FEWEST_CHECKED = 32
COLUMNS = 6
TILE = 240


class Outcome(NamedTuple):
    """Of one method on one picture. It is small, so that all of them can be held."""

    episode: int
    scores: dict[str, float]  # of the mask, where the data has true ones
    counts: Tally | None  # of its names, where the data has labels. Naming nothing is an answer too.
    confidence: float
    surprise: float
    flagged: bool
    sketch: np.ndarray | None  # the mask, squeezed into a small square


def outcomes(dataset: Dataset, indices: np.ndarray, infer: Infer, title: str) -> list[Outcome]:
    def of(share: Iterable[int]) -> Iterator[Outcome]:
        own = np.fromiter(share, np.int64)
        for episode, prediction in zip(own.tolist(), infer(Examples(dataset, own)), strict=True):
            yield outcome(dataset, episode, prediction)

    return list(with_progress(title, divided_map(of, indices.tolist()), len(indices)))


def outcome(dataset: Dataset, episode: int, found: Prediction) -> Outcome:
    scores, counts, first = {}, None, found.objects[0] if found.objects else None
    if found.mask is not None and (truth := dataset.annotation(episode)) is not None:
        scores = segmentation_scores(found.mask, truth, protocol_of(dataset), (first.slot or None) if first else None)
    if (labels := dataset.labels) is not None:
        guessed = np.array([[labels.object_names.index(thing.name) for thing in found.objects]], dtype=int)
        counts = tally(guessed, np.array([ABSENT]), labels.objects[episode][None], np.array([ABSENT]))
    sketch = None if found.mask is None else resized(found.mask, SKETCH)
    confidence = first.confidence if first else 0.0
    return Outcome(episode, scores, counts, confidence, found.surprise or 0.0, found.unexplained, sketch)


def measured(found: list[Outcome], names: bool = True) -> Measured:
    """`names` is false for a method that only finds masks."""
    given = dict.fromkeys(name for one in found for name in one.scores)
    scores = {name: np.array([one.scores.get(name, np.nan) for one in found]) for name in given}
    counts = [one.counts for one in found if names and one.counts]
    joined = Tally(*map(np.concatenate, zip(*counts, strict=True))) if counts else None
    return Measured(np.array([one.episode for one in found]), scores, joined)


def score_photos(job: Job) -> Findings:
    run, dataset, device = job
    methods, (train, _) = run.methods(False), Examples.for_fitting(dataset, run.config.train_images)
    models: dict[str, PictureModel] = {stage: run.load(stage, device) for stage in {one.stage for one in methods}}
    for model in models.values():
        model.remember_pictures()
    final, splits, found = models[methods[-1].stage], scored_images(dataset, run.config.test_images), Findings()

    def score(name: str, infer: Infer, names: bool, fields: dict[str, object]) -> list[Outcome]:
        parts = {split: outcomes(dataset, indices, infer, f"scoring {name}") for split, indices in splits.items()}
        found.rows += image_rows(dataset, name, {split: measured(part, names) for split, part in parts.items()}, fields)
        return [one for part in parts.values() for one in part]

    for method in methods:
        infer = partial(models[method.stage].predictions, search=bool(method.search))
        last = score(method.name, infer, True, models[method.stage].fields(method))
    if dataset.labels is not None:
        commonest = {split: majority(dataset, indices, with_background=False) for split, indices in splits.items()}
        found.rows += image_rows(dataset, "majority", commonest, final.fields(None))
        uses = "fit the readout" + " and balance replay" * ("replay" in models)
        found.notes.append(f"Class labels {uses}. Masks and backgrounds are only scored.")
    if splits and final.has_masks:
        patterns = fixed_patterns(dataset, run.config.slots)
        fixed = [Baseline(name, partial(_fixed, pattern), True, {}) for name, pattern in patterns.items()]
        for one in _strongest(dataset, [*fixed, *final.baselines(train)]):
            score(one.name, one.infer, not one.finds_masks, final.fields(None) | one.fields)

    # With nothing to score, the masks can still be checked and shown.
    last = last or outcomes(dataset, validation_frames(dataset), infer, "looking at val")
    flagged = f"`predict` flags {sum(one.flagged for one in last):,} of {len(last):,} images as unlike training."
    found.notes = [*final.notes, *found.notes, flagged, *unscored(dataset)]
    unbound = _mask_warning(dataset, infer, last) if final.has_masks else None
    found.warnings = [*filter(None, [unbound]), *score_warnings(found.rows)]
    found.galleries = galleries(dataset, final, last, train if "replay" in models else None)
    found.pictures = None if dataset.photos is None else "photographs in their own shapes"
    return found


def _fixed(pattern: Pattern, pictures: Iterable[Image.Image]) -> Iterator[Prediction]:
    return (Prediction.plain([], pattern((picture.height, picture.width)).astype(np.uint8)) for picture in pictures)


def _strongest(dataset: Dataset, offered: list[Baseline]) -> list[Baseline]:
    """Those that the data can score. Of several under one name, the one with the best scores on `val`."""

    def overlap(baseline: Baseline) -> float:
        tried = outcomes(dataset, validation_frames(dataset), baseline.infer, f"tuning {baseline.name}")
        figures = measured(tried).metrics()
        return sum(figures.get(name, (0, 0))[0] for name in (BOX_SCORES if has_boxes_alone(dataset) else ["mbo"]))

    rivals: dict[str, list[Baseline]] = {}
    for baseline in offered:
        if is_annotated(dataset) or not baseline.finds_masks:
            rivals.setdefault(baseline.name, []).append(baseline)
    return [max(alike, key=overlap) if len(alike) > 1 else alike[0] for alike in rivals.values()]


def _mask_warning(dataset: Dataset, infer: Infer, found: list[Outcome]) -> str | None:
    """A handful of scored pictures says too little, so training pictures make up the number."""
    extra = np.setdiff1d(dataset.splits["train"], [one.episode for one in found])[: max(0, FEWEST_CHECKED - len(found))]
    checked = found[:MOST_VALIDATED] + (outcomes(dataset, extra, infer, "checking masks") if len(extra) else [])
    pictures = np.stack([np.asarray(dataset.picture(one.episode).resize(SKETCH)) for one in checked])
    return mask_warning(np.array([one.sketch for one in checked]), None, pictures)


def even_steps(count: int) -> np.ndarray:
    """Which of so many images a strip shows."""
    return np.unique(np.linspace(0, count - 1, COLUMNS).astype(int))


def galleries(dataset: Dataset, model: PictureModel, found: list[Outcome], replayed: Examples | None) -> list[Gallery]:
    """`found` is the final method's. `replayed` holds the pictures that replay drew on, if it has run."""
    spread = [found[place] for place in even_steps(len(found))]
    text = "Pictures at even steps through those scored."
    title = "Objects found" if model.has_masks else "Classes named"
    shown = [Gallery(title=title, text=text, strips=_strips(dataset, model, spread, with_encoder=True))]
    if replayed is not None and (scenes := model.replayed_scenes(replayed, COLUMNS)):
        labels = "object from", "background from", "replayed"
        strips = [strip_of(label, row) for label, row in zip(labels, zip(*scenes, strict=True), strict=True)]
        text = "Some of the scenes that replay trained on. A bad cut-out here teaches the wrong thing."
        shown.append(Gallery(title="Replayed scenes", text=text, strips=strips))

    wrong = [one for one in found if one.counts and one.counts.errors.any()]
    name = _mask_metric(dataset)
    masked = [one for one in found if not np.isnan(one.scores.get(name.lower(), np.nan))]

    def show(title: str, text: str, candidates: list[Outcome], key: Callable[[Outcome], float]) -> None:
        if worst := sorted(candidates, key=key)[:COLUMNS]:
            shown.append(Gallery(title=title, text=text, strips=_strips(dataset, model, worst)))

    text = f"{len(wrong):,} of {len(found):,} images are named wrongly. These are the most confident."
    show("Worst mistakes", text, wrong, lambda one: -one.confidence)
    show("Worst masks", f"The images with the lowest {name}.", masked, lambda one: one.scores[name.lower()])
    text = "The images that are farthest from any in training. Trust the model least on these."
    show("Least like training", text, found, lambda one: -one.surprise)
    return shown


def _strips(dataset: Dataset, model: PictureModel, chosen: list[Outcome], with_encoder: bool = False) -> list[Strip]:
    pictures = [dataset.picture(one.episode) for one in chosen]
    strips = [strip_of("picture", pictures, [true_caption(dataset, one.episode) for one in chosen])]
    searches = sorted({bool(method.search) for method in model.methods(model.config)})
    for search in searches if with_encoder else searches[-1:]:
        found, label = list(model.predictions(pictures, search)), "after search" if search else "encoder"
        strips.append(strip_of(label, pictures, list(map(_answer, found)), [one.mask for one in found]))
    if truths := [truth for one in chosen if (truth := dataset.annotation(one.episode))]:
        framed = [with_boxes(at_side(picture, TILE), truth) for picture, truth in zip(pictures, truths, strict=True)]
        masks = [None if len(truth.boxed) == len(truth.classes) else _numbered(truth.outlined()) for truth in truths]
        name = _mask_metric(dataset)
        scores = [one.scores.get(name.lower(), np.nan) for one in chosen]
        strips.append(strip_of("true", framed, ["" if np.isnan(one) else f"{name} {one:.2f}" for one in scores], masks))
    return strips


def _mask_metric(dataset: Dataset) -> str:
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
        shown = small if mask is None else overlay(small, mask)
        tile[TILE - small.height :, left : left + small.width] = np.asarray(shown)
    return Strip.of(label, tiles, captions)


def _answer(found: Prediction) -> str:
    return "\n".join([thing.name for thing in found.objects] + ["(flagged)"] * found.unexplained)
