"""Says in plain words when a run on images has failed, whatever its model."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from compogen.metrics.intervals import Z
from compogen.metrics.segmentation import checked_masks, mask_dependence, outline_contrast
from compogen.report.tables import Row, box_metrics

FEWEST_PICTURES = 8
LEAST_DEPENDENCE = 0.4
LEAST_CONTRAST = 1.3
LEAST_FOUND = 0.005  # the share of a picture outside its largest region

MASK_METRICS = "mbo", "fg-ari"
NAME_METRICS = "accuracy", "accuracy/worst-group"
TITLES = {"mbo": "mBO", "fg-ari": "FG-ARI", "accuracy": "accuracy", "accuracy/worst-group": "worst-group accuracy"}
TITLES |= {"corloc": "CorLoc", "recall": "box recall"}
HARDEST_FIRST = "ood", "test", "id"
FINAL_FIRST = "replay+search", "replay", "search", "encoder", "supervised"
REPLAYED = ("replay+search", "search"), ("replay", "encoder")
SIMPLE = "k-means", "whole-image", "random-paste"
LEAST_GAP = 0.02  # a smaller one is of no interest, however many images show it
CLEAR_LEAD = 0.1
MASK_SPREAD = 0.25  # about the most that a mask score deviates from image to image


def mask_warning(
    masks: np.ndarray, ignored: np.ndarray | None = None, pictures: np.ndarray | None = None
) -> str | None:
    """What is wrong with the masks [n, H, W] of different pictures, judged without any truth.

    `ignored` is bool [n, H, W], and should mark the padding. With the `pictures` [n, H, W, C], masks that vary and
    yet ignore them are caught too. Too few pictures give None.
    """
    masks, kept = checked_masks(masks, ignored)
    shown = kept.any(axis=(1, 2))
    if (count := int(shown.sum())) < FEWEST_PICTURES:
        return None
    empty = sum(_is_empty(mask[inside]) for mask, inside in zip(masks[shown], kept[shown], strict=True))
    remedy = "Do not rely on them. Look at the masks in the report, then train for longer or try another --preset."
    if empty > count / 2:
        return f"The masks find nothing in most images: {empty} of {count} are all one region, padding apart. {remedy}"
    if (dependence := mask_dependence(masks, ~kept)) < LEAST_DEPENDENCE:
        return (
            "The masks hardly depend on the image: they are fixed bands, corners or padding, and not objects "
            f"(dependence {dependence:.2f}, on a scale from 0 to 1). {remedy}"
        )
    if pictures is not None and (contrast := outline_contrast(masks, pictures, ~kept)) < LEAST_CONTRAST:
        return (
            "The masks hardly depend on the image: they are bands and patches that do not follow its objects "
            f"(colours change {contrast:.1f} times as much at their outlines as elsewhere, "
            f"where objects give about 2 or more). {remedy}"
        )
    return None


def _is_empty(labels: np.ndarray) -> bool:
    return bool(np.unique(labels, return_counts=True)[1].max() > (1 - LEAST_FOUND) * len(labels))


class _Contest(NamedTuple):
    """Two rows of one metric and split."""

    ours: Row
    rival: Row

    @property
    def lead(self) -> float:
        return float(self.ours["value"] - self.rival["value"])

    @property
    def noise(self) -> float:
        """The lead's standard error, as if the two were scored on different images. That errs towards silence."""
        return math.sqrt(_variance(self.ours) + _variance(self.rival))

    @property
    def is_lost(self) -> bool:
        return -self.lead > max(LEAST_GAP, Z * self.noise)

    @property
    def is_won(self) -> bool:
        return self.lead > max(LEAST_GAP, self.noise)

    def __str__(self) -> str:
        ours, rival = (f"{row['value']:z.2f} for `{row['method']}`" for row in self)
        return f"{TITLES[self.ours['metric']]} on {self.ours['split']} is {ours} and {rival}"


def _variance(row: Row) -> float:
    share = min(max(float(row["value"]), 0), 1)
    most = MASK_SPREAD**2 if row["metric"] in MASK_METRICS else 1
    return min(share * (1 - share), most) / max(int(row["n"]), 1)


def score_warnings(rows: list[Row]) -> list[str]:
    """Where a baseline does as well as the run's final method, and where replay did harm. The gravest come first."""
    methods = {row["method"] for row in rows}
    final = next((method for method in FINAL_FIRST if method in methods), "")
    of_masks = MASK_METRICS + box_metrics(rows)

    def against(rivals: Iterable[str], metrics: Iterable[str]) -> list[_Contest]:
        return _contests(rows, [(final, rival) for rival in rivals], metrics)

    fixed = [one for one in against(["blocks", "disc", "full-box"], of_masks) if not one.is_won]
    guessed = [one for one in against(["majority"], ["accuracy"]) if not one.is_won]
    harmed = [one for one in _contests(rows, REPLAYED, of_masks + NAME_METRICS) if one.is_lost]
    # What is no better than a trivial baseline need not be told that it loses to a simple one.
    untold = [*(() if fixed else of_masks), *(() if guessed else NAME_METRICS)]
    beaten = [one for one in against(SIMPLE, untold) if one.is_lost]
    # A clear lead on a handful of pictures is no failure, and no proof either.
    unproven = [one for one in fixed + guessed if one.lead > CLEAR_LEAD]
    fixed, guessed = ([one for one in found if one not in unproven] for found in (fixed, guessed))
    findings = [
        (
            fixed,
            "Fixed masks that never look at the image do as well as the model's",
            "Do not rely on its masks. Try another --preset or --slots, or more images.",
        ),
        (
            guessed,
            "Always giving the commonest answer does as well as the model",
            "Do not rely on its names. Check the labels, then try another --preset, or more images of each class.",
        ),
        (
            unproven,
            "Too few images were scored to tell the model from a baseline that never looks at them",
            "Hold out more images.",
        ),
        (
            harmed,
            "Replay made things worse",
            'Check the replayed scenes in the report, and use the model from before: `load(run, stage="train")`.',
        ),
        (
            beaten,
            "A simpler method does better here",
            "Prefer it if that score is all you need, or try another --slots, or more images.",
        ),
    ]
    return [f"{verdict}: {_evidence(found)}. {remedy}" for found, verdict, remedy in findings if found]


def _contests(rows: list[Row], pairs: Iterable[tuple[str, str]], metrics: Iterable[str]) -> list[_Contest]:
    """Each pair of methods in each metric, on the hardest split where both have it."""
    first: dict[tuple[str, str, str], Row] = {}
    for row in rows:  # of two variants, the run's own comes first
        if math.isfinite(row["value"]):
            first.setdefault((row["method"], row["metric"], row["split"]), row)
    found = []
    for metric in metrics:
        for ours, rival in pairs:
            splits = [one for one in HARDEST_FIRST if {(ours, metric, one), (rival, metric, one)} <= first.keys()]
            found += [_Contest(first[ours, metric, split], first[rival, metric, split]) for split in splits[:1]]
    return found


def _evidence(contests: list[_Contest]) -> str:
    """The worst of each metric."""
    metrics = dict.fromkeys(contest.ours["metric"] for contest in contests)
    worst = (min((c for c in contests if c.ours["metric"] == metric), key=lambda c: c.lead) for metric in metrics)
    return "; ".join(map(str, worst))
