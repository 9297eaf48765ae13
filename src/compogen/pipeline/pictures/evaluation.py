"""Scores each stage of a run beside the baselines, and stores what its report shows."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial

import numpy as np
from PIL import Image

from compogen.data.store.dataset import Dataset
from compogen.data.store.sampling import MOST_VALIDATED, validation_frames
from compogen.interfaces.model import Prediction
from compogen.interfaces.pictures import Baseline, Examples, Infer, PictureModel
from compogen.metrics.blocks import central_disc, fixed_blocks, full_box
from compogen.metrics.overlap import BOX_SCORES
from compogen.pipeline.measures import (
    Findings,
    has_boxes_alone,
    image_rows,
    is_annotated,
    majority,
    scored_images,
    unscored,
)
from compogen.pipeline.opening import Job
from compogen.pipeline.pictures.galleries import galleries
from compogen.pipeline.pictures.scoring import SKETCH, Outcome, measured, outcomes
from compogen.report.verdicts import mask_warning, score_warnings

FEWEST_JUDGED = 32


def evaluate_pictures(job: Job) -> Findings:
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
        blocks = partial(_fixed, partial(fixed_blocks, count=run.config.slots))
        fixed = [Baseline("blocks", blocks, True, {}), Baseline("disc", partial(_fixed, central_disc), True, {})]
        fixed += [Baseline("full-box", partial(_fixed, full_box), True, {})] * has_boxes_alone(dataset)
        for one in _strongest(dataset, [*fixed, *final.baselines(train)]):
            score(one.name, one.infer, not one.finds_masks, final.fields(None) | one.fields)

    # With nothing to score, the masks can still be judged and shown.
    last = last or outcomes(dataset, validation_frames(dataset), infer, "looking at val")
    flagged = f"`predict` flags {sum(one.flagged for one in last):,} of {len(last):,} pictures as unlike training."
    found.notes = [*final.notes, *found.notes, flagged, *unscored(dataset)]
    unbound = _mask_warning(dataset, infer, last) if final.has_masks else None
    found.warnings = [*filter(None, [unbound]), *score_warnings(found.rows)]
    found.galleries = galleries(dataset, final, last, train if "replay" in models else None)
    found.pictures = None if dataset.photos is None else "photographs in their own shapes"
    return found


def _fixed(pattern: Callable[[tuple[int, int]], np.ndarray], pictures: Iterable[Image.Image]) -> Iterator[Prediction]:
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
    extra = np.setdiff1d(dataset.splits["train"], [one.episode for one in found])[: max(0, FEWEST_JUDGED - len(found))]
    judged = found[:MOST_VALIDATED] + (outcomes(dataset, extra, infer, "checking masks") if len(extra) else [])
    pictures = np.stack([np.asarray(dataset.picture(one.episode).resize(SKETCH)) for one in judged])
    return mask_warning(np.array([one.sketch for one in judged]), None, pictures)
