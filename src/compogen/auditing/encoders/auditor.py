"""The audit of one encoder: the same heads on it and on its untrained counterpart, beside chance."""

import hashlib

import numpy as np
import torch
from torch import Tensor

from compogen.auditing.classifiers.labelled import group_scores
from compogen.auditing.encoders.adapters import FeatureSource, Pretrained, Saved, stand_in
from compogen.auditing.encoders.heads import LabelledFeatures, Named, fit_namer, task_of
from compogen.data.splits.combinations import cells, count_cells, coverage, shows_any
from compogen.data.store.dataset import Dataset, Labels, sample
from compogen.metrics.accuracy import accuracy_parts, majority_answers, tally
from compogen.metrics.intervals import balancing, mean_interval, ratio_interval, wilson
from compogen.metrics.probes import FEWEST_PAIRS, object_separability
from compogen.pipeline.scoring.small_videos import usable_pairs
from compogen.runs.classifier_record import BALANCED, Measure, Score
from compogen.runs.encoder_record import Audit, AuditConfig, Failure, FeatureKind, Fit, Method
from compogen.runs.report_content import Strip
from compogen.support.errors import CompogenError
from compogen.support.memory import require_memory
from compogen.support.progress import say


class Auditor:
    """Chooses the images once, so that every encoder is fitted and scored on the same ones."""

    def __init__(self, dataset: Dataset, config: AuditConfig, device: torch.device) -> None:
        if dataset.is_video or dataset.labels is None:
            cause = "holds videos" if dataset.is_video else "has no labels"
            raise CompogenError(
                f"{dataset.path} {cause}, and an audit needs labelled images. "
                "Import some with a labels.csv, or run `compogen data make creatures`."
            )
        self.dataset, self.device = dataset, device
        self.labels: Labels = dataset.labels
        most = {"train": config.train_images, "val": config.val_images, "id": config.test_images}
        if len(dataset.splits["ood"]):
            most["ood"] = config.test_images
        parts = {split: sample(dataset.splits[split], count) for split, count in most.items()}
        for split in (split for split, part in parts.items() if not (self.labels.objects[part] >= 0).any()):
            raise CompogenError(
                f"{dataset.path} has no image of an object in `{split}`. Add images, or run `compogen data split`."
            )
        self.parts = {"test" if split == "id" and "ood" not in parts else split: part for split, part in parts.items()}
        self.scored = [split for split in self.parts if split not in ("train", "val")]
        self.pairs = self._choose_pairs(config.pairs)
        sizes = {"train_images": len(parts["train"]), "val_images": len(parts["val"]), "pairs": len(self.pairs)}
        self.config = config.model_copy(update=sizes | {"encoders": ()})

    def _choose_pairs(self, most: int) -> np.ndarray:
        chosen = usable_pairs(self.dataset)[:most]
        if self.dataset.pairs is None or not len(chosen):
            return chosen
        counts = np.unique(self.dataset.pairs.objects[chosen], return_counts=True)[1]
        if len(counts) < 2 or counts.min() < FEWEST_PAIRS:
            raise CompogenError(f"--pairs {most} leaves too few of some object. Ask for more, or for 0 to go without.")
        return chosen

    def check(self, source: FeatureSource) -> None:
        """Refuse an encoder that fails on two images, or whose features of them all would not fit in memory."""
        each = self._features(source, self.parts["train"][:2])[0][0].nbytes
        remedy = "Lower --grid, --train-images or --test-images."
        require_memory(f"Holding the features of {source.name}", each * sum(map(len, self.parts.values())), remedy)

    def _features(self, source: FeatureSource, indices: np.ndarray) -> tuple[Tensor, FeatureKind]:
        raw = source.of_frames(self.dataset, indices)
        kind = detect_kind(raw) if self.config.features == "auto" else self.config.features
        return as_tokens(raw, kind, source.name), kind

    def audit(self, source: FeatureSource, earlier: Audit | None = None) -> Audit:
        """`earlier` is returned as it is if the encoder still gives the same features, and is never replaced."""
        say(f"Auditing {source.name}")
        indices = np.concatenate(list(self.parts.values()))
        features, kind = self._features(source, indices)
        digest = hashlib.sha256(features.contiguous().numpy().data)
        digest.update(source.pair_bytes if isinstance(source, Saved) else b"")
        of_features = digest.hexdigest()[:16]  # their rounding differs between machines, so weights are better
        fingerprint = source.backbone.fingerprint if isinstance(source, Pretrained) else of_features
        if earlier and earlier.fingerprint not in (fingerprint, of_features):
            raise CompogenError(f"The run holds an audit of {source.name} with other features. Choose another --out.")
        if earlier:
            return earlier
        say(f"Its features are taken as {kind}, {features.shape[1]} x {features.shape[2]} for each image.")
        fit, named = self._name(features, kind)
        shape = None if kind == "patches" else (fit.tokens, fit.dim)
        del features  # they may fill much of the memory, and the baseline's come next

        seed = self.config.seed + 1  # an encoder that is itself new from `seed` must not be its own baseline
        blank = source.untrained(seed) or stand_in(self.dataset.resolution, self.config.grid, shape, seed, self.device)
        say(f"Auditing the untrained baseline: {blank.name}")
        blank_fit, blank_named = self._name(as_tokens(blank.of_frames(self.dataset, indices), kind, blank.name), kind)

        commonest = {split: majority_answers(*self._truth("train"), len(self.parts[split])) for split in self.scored}
        answers: dict[Method, dict[str, Named]] = {"encoder": named, "untrained": blank_named, "chance": commonest}
        scores = [score for one in answers.items() for score in self._by_split(*one) + self._by_group(*one)]
        separability = self._separability(source, blank, kind)
        return Audit(
            encoder=source.name,
            fingerprint=fingerprint,
            config=self.config,
            features=kind,
            grid=source.backbone.grid if isinstance(source, Pretrained) else None,
            untrained=blank.name,
            fits={"encoder": fit, "untrained": blank_fit},
            scores=scores + separability,
            failures=worst_combinations(self.dataset, self.parts[self.scored[-1]], named[self.scored[-1]][0]),
            notes=self._notes(fit, bool(separability)),
        )

    def _name(self, features: Tensor, kind: FeatureKind) -> tuple[Fit, dict[str, Named]]:
        by_split = dict(zip(self.parts, features.split([len(part) for part in self.parts.values()]), strict=True))
        train, val = (LabelledFeatures(by_split[split], *self._truth(split)) for split in ("train", "val"))
        namer, fit = fit_namer(train, val, task_of(self.labels), kind, self.config, self.device)
        return fit, {split: namer(by_split[split]) for split in self.scored}

    def _truth(self, split: str) -> Named:
        return self.labels.objects[self.parts[split]], self.labels.background[self.parts[split]]

    def _by_group(self, method: Method, named: dict[str, Named]) -> list[Score]:
        """Where an image has one object. Accuracy over all images would hide a failing group, or a rare class."""
        indices = np.concatenate([self.parts[split] for split in self.scored])
        if ((self.labels.objects[indices] >= 0).sum(axis=1) != 1).any():
            return []
        counts = [tally(*named[split], *self._truth(split)) for split in self.scored]
        hits = np.concatenate([one.objects_right == one.objects_asked for one in counts])
        balanced = mean_interval(hits, balancing(self.labels.objects[indices].max(axis=1)))
        found = [Measure.of(method, "test", BALANCED, balanced, len(hits))]
        found += group_scores(method, self.labels, indices, hits)
        return [Score(**one.model_dump(exclude={"about"})) for one in found]

    def _by_split(self, method: Method, named: dict[str, Named]) -> list[Score]:
        return [
            Score(method=method, split=split, metric=metric, n=len(right), **ratio_interval(right, asked)._asdict())
            for split in self.scored
            for metric, (right, asked) in accuracy_parts(tally(*named[split], *self._truth(split))).items()
        ]

    def _separability(self, source: FeatureSource, blank: FeatureSource, kind: FeatureKind) -> list[Score]:
        if self.dataset.pairs is None or not len(self.pairs):
            return []
        values: dict[Method, float] = {}
        sources: dict[Method, FeatureSource] = {"encoder": source, "untrained": blank}
        for method, measured in sources.items():
            if (pairs := measured.of_pairs(self.dataset, self.pairs)) is None:
                return []
            before, after = (as_tokens(part, kind, measured.name) for part in pairs)
            changes = (before - after).abs()
            # A patch stands for a place, and an object can be anywhere. Slots are laid end to end, as in Saanum et al.
            codes = changes.mean(dim=1) if kind == "patches" else changes.flatten(1)
            found = object_separability(codes, self.dataset.pairs.objects[self.pairs], self.config.seed)
            values[method] = found.accuracy
        values["chance"], count = found.chance, found.scored
        return [
            Score(method=method, split="test", metric="separability", n=count, **wilson(value, count)._asdict())
            for method, value in values.items()
        ]

    def _notes(self, fit: Fit, has_separability: bool) -> list[str]:
        notes = []
        if "ood" not in self.parts:
            notes.append("The data holds out no combinations, so there is no OOD score. See `compogen data split`.")
        elif fit.head != next(iter(fit.validation)):
            notes.append(
                f"Simpler heads did worse on val than the {fit.head} head, which can lean on context by itself. "
                "Part of any drop may be the head's."
            )
        if self.dataset.pairs is None:
            notes.append("The data has no pairs in which one object changes, so there is no separability.")
        elif len(self.pairs) and not has_separability:
            notes.append("The file has no pair_before and pair_after, so there is no separability.")
        if grid := coverage(self.dataset):
            axes, seen = (grid.row_title, grid.column_title), self.parts[self.scored[0]]
            left_out = (grid.train > 0) & (count_cells(self.labels, axes, self.parts["train"]) == 0)
            if count := int(shows_any(self.labels, axes, left_out)[seen].sum()):
                notes.append(
                    f"{count:,} of {len(seen):,} {self.scored[0]} images show a combination that the sample of "
                    "`train` lacks, which lowers their score. Raise --train-images."
                )
        return notes


FEWEST_PATCHES = 16


def detect_kind(features: Tensor) -> FeatureKind:
    tokens = _tokens(features).shape[1]
    if tokens == 1:
        return "flat"
    return "slots" if features.ndim == 3 and tokens < FEWEST_PATCHES else "patches"


def as_tokens(features: Tensor, kind: FeatureKind, name: str) -> Tensor:
    """[image, token, dim]. A flat vector is one token."""
    if not features[0].numel():
        raise CompogenError(f"{name} gives features of shape {list(features.shape)}, which hold nothing. Check it.")
    if not all(part.isfinite().all() for part in features.split(256)):
        raise CompogenError(f"The features of {name} hold NaN or infinity. Check that the model has not diverged.")
    if kind == "flat":
        return features.flatten(1)[:, None]
    if features.ndim == 2:
        raise CompogenError(f"{name} gives one vector for each image, and no {kind}. Leave out --features.")
    return (features.flatten(2) if kind == "slots" else _tokens(features)).contiguous()


def _tokens(features: Tensor) -> Tensor:
    if features.ndim == 2:
        return features[:, None]
    if features.ndim == 3:
        return features
    # A map is [image, dim, h, w], as PyTorch has it, unless only [image, h, w, dim] would be square.
    is_dim_last = features.ndim == 4 and features.shape[1] == features.shape[2] != features.shape[3]
    return features.flatten(1, 2) if is_dim_last else features.flatten(2).mT


LISTED = 10
LARGEST_IMAGE = 128
JOINS = {"background": " on ", "texture": " in ", "object": " with "}


def worst_combinations(dataset: Dataset, indices: np.ndarray, named: np.ndarray) -> list[Failure]:
    """Among those held out, or all where none is. `named` [image, any] are the objects predicted at `indices`."""
    labels, grid = dataset.labels, coverage(dataset)
    if labels is None or grid is None:
        return []
    true, shown = labels.objects[indices], cells(labels, (grid.row_title, grid.column_title))[indices]
    classes = np.arange(len(labels.object_names))
    surplus = (named[..., None] == classes).sum(axis=1) - (true[..., None] == classes).sum(axis=1)
    # Of two objects, the row's is the one judged. Other grids have a cell for each place.
    subjects = shown // len(grid.column_names) if grid.row_title == "object" else true
    is_missed = np.take_along_axis(surplus, subjects.clip(0), axis=1) < 0

    judged = grid.held_out if grid.held_out.any() else np.ones_like(grid.held_out)
    failing = {
        int(cell): (np.flatnonzero(((shown == cell) & is_missed).any(axis=1)), int((shown == cell).any(axis=1).sum()))
        for cell in np.intersect1d(shown[is_missed], np.flatnonzero(judged))
    }
    # By the lower end of the interval, so that one miss in one image does not come before nine in ten.
    worst = sorted(failing, key=lambda cell: -wilson(len(failing[cell][0]) / failing[cell][1], failing[cell][1]).low)
    found = []
    for cell in worst[:LISTED]:
        (missed, images), (row, column) = failing[cell], divmod(cell, len(grid.column_names))
        extra = surplus[missed].clip(0).sum(axis=0)
        stride = -(-max(dataset.resolution) // LARGEST_IMAGE)
        found.append(
            Failure(
                combination=grid.row_names[row] + JOINS[grid.column_title] + grid.column_names[column],
                missed=len(missed),
                images=images,
                instead=labels.object_names[extra.argmax()] if extra.any() else None,
                png=Strip.of("", dataset.frames[indices[missed[:1]], ::stride, ::stride]).png,
            )
        )
    return found
