"""From what a method scored on each image to its rows."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from compogen.data.splits.scorable import Scorable
from compogen.data.store.dataset import ABSENT, Dataset, place_names, sample
from compogen.interfaces.model import Fields
from compogen.metrics.accuracy import Tally, accuracies, accuracy_parts, background_groups, majority_answers, tally
from compogen.metrics.overlap import BOX_SCORES, SCORES
from compogen.metrics.segmentation import central_disc, fixed_blocks, full_box
from compogen.runs.folder import Row
from compogen.runs.report_content import Gallery, Heatmap

Figures = dict[str, tuple[float, int]]  # by metric: its value, and the number of items behind it
Pattern = Callable[[tuple[int, int]], np.ndarray]  # draws a mask of a size


@dataclass
class Findings:
    """A run's rows, and the rest of what its report shows."""

    rows: list[Row] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    galleries: list[Gallery] = field(default_factory=list)
    heatmaps: list[Heatmap] = field(default_factory=list)
    film: Gallery | None = None
    pictures: str | None = None


@dataclass(frozen=True)
class Measured:
    """One method on some images, image by image."""

    indices: np.ndarray
    scores: dict[str, np.ndarray] = field(default_factory=dict)  # NaN where an image has none
    counts: Tally | None = None
    in_parts: bool = False  # also give the accuracy of objects, backgrounds, whole scenes and counts

    def metrics(self) -> Figures:
        named = accuracies(self.counts) if self.counts else {}
        if self.counts and "accuracy/objects" in named:
            named["accuracy/count"] = float(self.counts.count_right.mean())
        shown = {name: (value, len(self.indices)) for name, value in named.items() if self.in_parts or "/" not in name}
        return shown | known_means(self.scores)


def known_means(scores: dict[str, np.ndarray]) -> Figures:
    """Each score's mean over the items that have it."""
    known = {name: values[~np.isnan(values)] for name, values in scores.items()}
    return {name: (float(values.mean()), len(values)) for name, values in known.items() if len(values)}


def split_names(dataset: Dataset) -> dict[str, str]:
    """The held-out splits, and what results call them."""
    return {"id": "id", "ood": "ood"} if len(dataset.splits["ood"]) else {"id": "test"}


def scored_images(dataset: Dataset, most: int) -> dict[str, np.ndarray]:
    splits = {name: dataset.splits[split] for split, name in split_names(dataset).items()}
    return {name: sample(indices, most) for name, indices in splits.items() if len(indices)}


def is_annotated(dataset: Dataset) -> bool:
    return dataset.masks is not None or dataset.annotations is not None


def has_boxes_alone(dataset: Dataset) -> bool:
    return dataset.masks is None and dataset.annotations is not None


def protocol_of(dataset: Dataset) -> str:
    return dataset.protocol if isinstance(dataset, Scorable) else "whole"


def fixed_patterns(dataset: Dataset, slots: int) -> dict[str, Pattern]:
    """By name, the baselines that draw one mask over every image."""
    patterns: dict[str, Pattern] = {"blocks": partial(fixed_blocks, count=slots), "disc": central_disc}
    return patterns | ({"full-box": full_box} if has_boxes_alone(dataset) else {})


def as_rows(method: str, split: str, figures: Figures, fields: Fields) -> list[Row]:
    return [
        {"method": method, "split": split, "metric": metric, "value": value, "n": count} | fields
        for metric, (value, count) in figures.items()
    ]


def image_rows(dataset: Dataset, method: str, measured: dict[str, Measured], fields: Fields) -> list[Row]:
    """`measured` is by split. A dataset's own test split is `id` and `ood` together."""
    by_split = {split: one.metrics() for split, one in measured.items()}
    if dataset.has_test and "test" not in by_split:
        by_split["test"] = pooled(dataset, measured)
    if dataset.has_test or dataset.photos is not None:
        by_split["test"] = by_split.get("test", {}) | group_metrics(dataset, measured)
    rows = [row for split, figures in by_split.items() for row in as_rows(method, split, figures, fields)]
    return [row | {"protocol": protocol_of(dataset)} if row["metric"] in SCORES + BOX_SCORES else row for row in rows]


def pooled(dataset: Dataset, measured: dict[str, Measured]) -> Figures:
    """A split that was sampled counts by its whole size."""
    parts: dict[str, list[tuple[float, float, int]]] = {}
    for split, one in measured.items():
        asked = {name: int(part.sum()) for name, (_, part) in accuracy_parts(one.counts).items()} if one.counts else {}
        for name, (value, count) in one.metrics().items():
            weight = asked.get(name, count) * len(dataset.splits[split]) / len(one.indices)
            parts.setdefault(name, []).append((value, weight, count))
    columns = {name: np.array(found).T for name, found in parts.items()}
    return {
        name: (float(np.average(values, weights=weights)), int(images.sum()))
        for name, (values, weights, images) in columns.items()
    }


def group_metrics(dataset: Dataset, measured: dict[str, Measured]) -> Figures:
    """For data with one object an image: how often it, and no other, is named on each background."""
    counts = [one.counts for one in measured.values() if one.counts is not None]
    if (labels := dataset.labels) is None or not counts or len(counts) < len(measured):
        return {}
    indices = np.concatenate([one.indices for one in measured.values()])
    if ((labels.objects[indices] >= 0).sum(axis=1) != 1).any():
        return {}
    hits = np.concatenate([one.objects_right == one.objects_asked for one in counts])
    by_class = background_groups(labels, indices, hits)
    groups = {f"accuracy/group/{name}": part for named in by_class for name, part in named.items()}
    found = known_means({name: groups[name].astype(float) for name in sorted(groups)})
    return found | {"accuracy/worst-group": min(found.values())} if found else {}


def majority(dataset: Dataset, indices: np.ndarray, with_background: bool = True) -> Measured:
    """The baseline that gives the commonest background of `train`, and its commonest objects and their number."""
    labels, train = dataset.labels, dataset.splits["train"]
    assert labels is not None
    answers = majority_answers(labels.objects[train], labels.background[train], len(indices))
    truth = labels.background[indices] if with_background else np.full(len(indices), ABSENT)
    return Measured(indices, {}, tally(*answers, labels.objects[indices], truth))


def caption(objects: Iterable[str], background: str | None) -> str:
    return "\n".join(sorted(objects) + ([f"on {background}"] if background else []))


def true_caption(dataset: Dataset, index: int) -> str:
    if (labels := dataset.labels) is None:
        return ""
    behind = labels.background[index]
    return caption(place_names(labels, index).values(), labels.background_names[behind] if behind >= 0 else None)


def unscored(dataset: Dataset) -> list[str]:
    reasons = {
        "The data has no labels, so there is no accuracy and no supervised baseline.": dataset.labels is None,
        "The data has no masks, so the model's are not scored.": not is_annotated(dataset),
        "The data has boxes alone, so the boxes of the model's regions are scored.": has_boxes_alone(dataset),
        "The data holds out no combinations, so there is no OOD score.": not len(dataset.splits["ood"]),
        "The data has no `id` split, so seen combinations are not scored.": not len(dataset.splits["id"]),
    }
    return [note for note, applies in reasons.items() if applies]
