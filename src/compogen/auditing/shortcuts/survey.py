"""The data as every kind of shortcut searches it: images, their objects, and the object that the labels mean."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch
from PIL import Image
from sklearn.linear_model import RidgeClassifier
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import GroupKFold, KFold, cross_val_predict
from torch.nn import functional

from compogen.auditing.shortcuts.interface import Candidate, Pictures, levelling
from compogen.compositing.cutouts import CutOut
from compogen.compositing.pasting import without
from compogen.data.io.pictures import image_files
from compogen.data.store.annotations import resized
from compogen.data.store.dataset import even_sample, kinds_of
from compogen.metrics.pasting import unusual_backgrounds
from compogen.segmentation.cutting import Cutter
from compogen.support.cache import cached
from compogen.support.threads import in_threads

Value = TypeVar("Value")
SEARCHED_A_CLASS, FEWEST_SEARCHED, MOST_SEARCHED = 12, 320, 800
FOLDS, NEIGHBOURS, PROMINENT = 4, 15, 4
FREE_STANDING = 0.5  # where fewer images have an object that stands free, they are scenes or textures
GROUND_GRID = 7, 7  # patches with which a background is encoded
SURE, MOST_BORDER = 0.7, 0.3  # the confidence of such an object, and its share of the image's border


class Survey:
    """Patterns are looked for in `searched`, which is of train where there is one. Any of `images` can be edited."""

    def __init__(self, cutter: Cutter, edited: np.ndarray, backgrounds: str | None = None) -> None:
        dataset = cutter.dataset
        self.cutter, self.picture, self.classes = cutter, dataset.picture, kinds_of(dataset)
        self.backgrounds = image_files([Path(backgrounds)]) if backgrounds else []
        train = dataset.splits["train"]
        pool = train if len(np.unique(self.classes[train])) > 1 else np.sort(np.concatenate([*dataset.splits.values()]))
        most = np.clip(SEARCHED_A_CLASS * len(np.unique(self.classes)), FEWEST_SEARCHED, MOST_SEARCHED)
        self.searched = even_sample(pool, self.classes, most)
        self.labels, self.images = self.classes[self.searched], np.union1d(self.searched, edited).astype(int)
        self.parts = cutter.parts(self.images)
        self.found: list[Candidate] = []

    @property
    def levelled(self) -> Pictures:
        """The images without the patterns that have been found so far, which would be found again as others."""
        return levelling(self.picture, self.found)

    def measure(
        self, measure: Callable[[Image.Image], Value], pictures: Pictures, indices: np.ndarray | None = None
    ) -> list[Value]:
        chosen = self.searched if indices is None else indices
        return list(in_threads(lambda index: measure(pictures(index)), chosen.tolist()))

    def above(self, measure: Callable[[Image.Image], float], pictures: Pictures, threshold: float) -> dict[int, bool]:
        values = self.measure(measure, pictures, self.images)
        return {index: bool(value > threshold) for index, value in zip(self.images.tolist(), values, strict=True)}

    @cached_property
    def shows_scenes(self) -> bool:
        """Whether the whole image is what the label names. The user's masks or boxes say that it is not."""

        def stands_free(index: int) -> bool:
            labels, confidences = self.parts[index].labels, self.parts[index].confidences
            border = np.r_[labels[0], labels[-1], labels[:, 0], labels[:, -1]]
            subject = self.parts[index].subject
            spans = subject[:, 0].any() and subject[:, -1].any()  # as a mountain or a row of houses does
            return len(confidences) > 0 and confidences[0] > SURE and (border == 1).mean() < MOST_BORDER and not spans

        share = np.mean([stands_free(index) for index in self.searched.tolist()])
        return not self.cutter.is_told and bool(share < FREE_STANDING)

    @cached_property
    def telling(self) -> dict[int, np.ndarray]:
        """For each object of each image, whether objects like it tell the class at least half as well as any there.

        A flower says little about which insect sits on it. No image's own label is read, so this suits test images.
        """
        slots = {index: functional.normalize(part.slots[1:]) for index, part in self.parts.items()}
        known = [slots[index][:PROMINENT] for index in self.searched.tolist()]
        features, owners = torch.cat(known), self.searched.repeat([len(one) for one in known])
        classes = self.classes[owners]
        if len(classes) <= NEIGHBOURS or len(np.unique(classes)) < 2 or len(np.unique(owners)) < FOLDS:
            return {index: np.ones(len(own), dtype=bool) for index, own in slots.items()}
        ridge = RidgeClassifier(0.3, class_weight="balanced")
        hits = cross_val_predict(ridge, features.numpy(), classes, groups=owners, cv=GroupKFold(FOLDS)) == classes
        chance, telling = 1 / len(np.unique(classes)), {}
        for index, own in slots.items():
            gains = hits[(own @ features.T).topk(NEIGHBOURS).indices.numpy()].mean(axis=1) - chance
            best = gains[:PROMINENT].max(initial=0)
            telling[index] = gains >= best / 2 if best > (1 - chance) / 2 else np.ones(len(own), dtype=bool)
        return telling

    def meant(self, index: int) -> int:
        """The slot of the most prominent object that tells the class, or 0 where there is no object."""
        return int(self.telling[index].argmax()) + 1 if self.telling[index].any() else 0

    @cached_property
    def subjects(self) -> dict[int, np.ndarray]:
        """The mask of what each image's label means."""
        if self.cutter.config.masks == "own":
            return self.cutter.own_masks(self.images)

        def subject(index: int) -> np.ndarray:
            part, meant = self.parts[index], self.meant(index)
            if meant <= 1:
                return part.subject
            return (part.subject & np.r_[False, self.telling[index]][part.labels]) | (part.labels == meant)

        return {index: subject(index) for index in self.parts}

    def share_on_subject(self, index: int, mask: np.ndarray) -> float:
        return float(resized(self.subjects[index], mask.shape)[mask].mean())

    def surroundings(self, indices: np.ndarray) -> np.ndarray:
        """Features [image, dim] of the backgrounds, inpainted first, since each patch knows of the object too."""
        encoder, pictures, subjects = self.cutter.encoder, self.levelled, self.subjects

        def encode(index: int) -> np.ndarray:
            ground = without(CutOut.of(pictures(index), subjects[index]), self.cutter.config.compositing)
            key = encoder.key("ground", ground, GROUND_GRID)
            found = cached(
                encoder.cache, key, lambda: {"mean": encoder.backbone.encode(ground, GROUND_GRID)[1].mean(0)}
            )
            return functional.normalize(found["mean"], dim=0).numpy()

        return np.stack([*encoder.each("backgrounds", encode, indices.tolist(), len(indices))])

    def unusual(self, indices: np.ndarray) -> np.ndarray:
        """The images of each class whose backgrounds say least for it."""
        return np.asarray(indices[unusual_backgrounds(self.surroundings(indices), self.classes[indices])])

    @cached_property
    def has_telling_backgrounds(self) -> bool:
        """Whether they alone take a linear probe a third of the way from chance to the right class."""
        ridge, folds = RidgeClassifier(0.3, class_weight="balanced"), KFold(FOLDS, shuffle=True, random_state=0)
        answers = cross_val_predict(ridge, self.surroundings(self.searched), self.labels, cv=folds)
        return bool(balanced_accuracy_score(self.labels, answers, adjusted=True) > 1 / 3)
