"""Scores every method that a run offers, and stores what its report shows."""

from functools import partial
from pathlib import Path
from typing import Any

from torch import Tensor

from compogen.data.store.dataset import Dataset
from compogen.data.store.sampling import validation_frames
from compogen.interfaces.images import ImageModel
from compogen.interfaces.model import Method
from compogen.metrics.blocks import central_disc, fixed_blocks, full_box
from compogen.pipeline.frames.galleries import galleries
from compogen.pipeline.frames.inference import stored_latents
from compogen.pipeline.frames.judging import warnings_of
from compogen.pipeline.frames.regions import fixed_masks
from compogen.pipeline.frames.scoring import Scored, score
from compogen.pipeline.frames.structure import structure
from compogen.pipeline.measures import Findings, Measured, as_rows, image_rows, majority, scored_images, unscored
from compogen.pipeline.opening import Job, ModelRun
from compogen.runs.folder import BASELINE, Run
from compogen.support.processes import by_first
from compogen.training.image_set import ImageSet

Inferred = tuple[Method, ImageModel, dict[str, tuple[ImageSet, Tensor]]]  # with each split's images and latents


def evaluate_frames(job: Job, published: bool) -> Findings:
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
    baselines: dict[str, tuple[bool, partial[Measured]]] = {
        "majority": ("accuracy" in metrics, partial(majority, dataset)),
        "blocks": ("corloc" in metrics, partial(fixed_masks, dataset, partial(fixed_blocks, count=config.slots))),
        # Where no image has two objects.
        "disc": ("corloc" in metrics and "fg-ari" not in metrics, partial(fixed_masks, dataset, central_disc)),
        "full-box": ("corloc" in metrics and "mbo" not in metrics, partial(fixed_masks, dataset, full_box)),
    }
    for name, (applies, measure) in baselines.items():
        if applies:
            measured = {split: measure(part) for split, part in scored_images(dataset, config.test_images).items()}
            found.rows += image_rows(dataset, name, measured, trained.fields(None))
    # `fg-ari` is of whole frames, whatever the data asks for.
    found.rows = [row | {"protocol": "whole"} if row["metric"] == "fg-ari" else row for row in found.rows]

    held_out = trained.frames(dataset, validation_frames(dataset))
    validation = score(trained, dataset, held_out, trained.encode_all(held_out))
    found.warnings = warnings_of(dataset, validation, ours, found.rows)
    found.galleries = galleries(dataset, validation, ours)
    return found


def _baseline(run: ModelRun) -> list[Path]:
    if not (run.path / BASELINE / "config.yaml").exists():
        return []
    baseline = Run(run.path / BASELINE)
    return [baseline.path] if baseline.data.hash == run.data.hash and baseline.has("train") else []
