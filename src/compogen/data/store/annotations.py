"""The true objects of one image, and the run lengths in which they are stored."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from PIL import Image

from compogen.support.errors import CompogenError

Size = tuple[int, int]  # (H, W)
OPTIONAL = "boxed", "numbers"  # in a stored annotation


@dataclass(frozen=True, eq=False)
class Annotation:
    """The true objects of one image.

    Attributes:
        instances: bool [n, H, W]. They may overlap, and n may be 0.
        classes: The class of each instance, or "" where it is unknown.
        crowd: bool [H, W], where objects stand that were not outlined one by one.
        void: bool [H, W], where the truth is unknown.
        boxed: The indices of the instances that are known by a box alone, and fill it.
        numbers: In a video, each instance's track, which has that number in every frame and in `Dataset.masks`.

    Example:
        >>> Annotation.from_labels(np.array([[0, 1], [7, 7]])).instances.shape
        (2, 2, 2)
    """

    instances: np.ndarray
    classes: tuple[str, ...]
    crowd: np.ndarray
    void: np.ndarray
    boxed: tuple[int, ...] = field(default=(), kw_only=True)
    numbers: tuple[int, ...] = field(default=(), kw_only=True)

    def __post_init__(self) -> None:
        for name in ("instances", "crowd", "void"):
            object.__setattr__(self, name, np.asarray(getattr(self, name), dtype=bool))
        object.__setattr__(self, "classes", tuple(self.classes))
        size = self.void.shape
        if len(size) != 2 or self.crowd.shape != size or self.instances.shape != (len(self.classes), *size):
            raise CompogenError(
                "An annotation needs instances [n, H, W], n classes, and crowd and void [H, W]. These are "
                f"{list(self.instances.shape)}, {len(self.classes)}, {list(self.crowd.shape)} and {list(size)}."
            )

    def outlined(self) -> "Annotation":
        """What masks are scored against. A box says too little for that, so it becomes void."""
        if not self.boxed:
            return self
        kept = [index for index in range(len(self.classes)) if index not in self.boxed]
        unknown = self.instances.any(axis=0) & ~self.instances[kept].any(axis=0)
        classes = tuple(self.classes[index] for index in kept)
        return Annotation(self.instances[kept], classes, self.crowd, self.void | unknown)

    @classmethod
    def from_labels(cls, mask: np.ndarray, void: np.ndarray | None = None) -> "Annotation":
        """An instance for each value of `mask` [H, W] but 0, in ascending order. Pixels in `void` belong to none."""
        mask = label_map(mask, "A mask")
        void = np.zeros(mask.shape, dtype=bool) if void is None else np.asarray(void, dtype=bool)
        if void.shape != mask.shape:
            raise CompogenError(f"The mask is {list(mask.shape)} and void is {list(void.shape)}. Give them one size.")
        known = np.where(void, 0, mask)
        values = np.unique(known[known != 0])
        return cls(known == values[:, None, None], ("",) * len(values), np.zeros_like(void), void)


def tracked(mask: np.ndarray, void: np.ndarray | None) -> Annotation:
    """Of a video's frame, whose mask holds the numbers of tracks."""
    known = mask if void is None else mask[~void]
    return replace(Annotation.from_labels(mask, void), numbers=tuple(np.unique(known[known != 0]).tolist()))


def label_map(values: np.ndarray, what: str) -> np.ndarray:
    array = np.asarray(values)
    if array.ndim != 2 or not array.size or array.dtype.kind not in "biu":
        raise CompogenError(
            f"{what} must be integers [H, W], one label a pixel, and is {array.dtype}{list(array.shape)}. "
            "Give one image at a time, and take the argmax of soft masks."
        )
    return array


def nearest(source: int, target: int) -> np.ndarray:
    """For each of `target` pixels along an axis, the one of `source` pixels that Pillow would take."""
    line = Image.fromarray(np.arange(source, dtype=np.int32)[None])
    return np.asarray(line.resize((target, 1), Image.Resampling.NEAREST))[0]


def resized(masks: np.ndarray, size: Size) -> np.ndarray:
    """Masks [..., H, W] at another size."""
    if masks.shape[-2:] == size:
        return masks
    return masks.take(nearest(masks.shape[-2], size[0]), axis=-2).take(nearest(masks.shape[-1], size[1]), axis=-1)


def same_shape(first: Sequence[int], second: Sequence[int]) -> bool:
    """Whether one size is the other scaled, to within a pixel of the smaller."""
    return abs(first[0] * second[1] - first[1] * second[0]) < max(*first, *second)


def boxes(masks: np.ndarray) -> np.ndarray:
    """Top, left, bottom and right [n, 4] of masks [n, H, W], the last two exclusive. An empty mask has zeros."""
    rows, columns = masks.max(axis=2), masks.max(axis=1)
    starts = [along.argmax(axis=1) for along in (rows, columns)]
    ends = [along.shape[1] - along[:, ::-1].argmax(axis=1) for along in (rows, columns)]
    return np.stack(starts + ends, axis=1) * rows.any(axis=1, keepdims=True)


def windows(labels: np.ndarray) -> dict[int, tuple[int, int, int, int]]:
    """Left, top, right and bottom of each label above 0 that [H, W] shows, in order. The last two are exclusive."""
    import cv2  # slow to load

    shown = np.flatnonzero(np.bincount(labels.ravel())[1:]) + 1
    found = {one: cv2.boundingRect((labels == one).view(np.uint8)) for one in shown.tolist()}
    return {one: (left, top, left + width, top + height) for one, (left, top, width, height) in found.items()}


def to_runs(mask: np.ndarray) -> list[int]:
    """The lengths of the runs of false and true pixels in turn, row by row."""
    changes = np.flatnonzero(np.diff(mask.ravel(), prepend=False))
    return np.diff(changes, prepend=0, append=mask.size).tolist()


def from_runs(runs: Sequence[int], size: Size) -> np.ndarray:
    if min(runs, default=0) < 0 or sum(runs) != size[0] * size[1]:
        raise ValueError("its run lengths do not add up to its size")
    return np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(size)


@dataclass(frozen=True, eq=False)
class PackedAnnotation:
    """An `Annotation` whose instances are run lengths. As pixels, 2,000 of them take 2 GB."""

    runs: Sequence[list[int]]
    classes: tuple[str, ...]
    crowd: np.ndarray
    void: np.ndarray
    boxed: tuple[int, ...] = ()
    numbers: tuple[int, ...] = ()

    @classmethod
    def of(cls, own: Annotation) -> "PackedAnnotation":
        return cls(list(map(to_runs, own.instances)), own.classes, own.crowd, own.void, own.boxed, own.numbers)

    def unpacked(self, size: Size | None = None) -> Annotation:
        own: Size = (len(self.void), self.void.shape[1])
        size = size or own
        instances = np.empty((len(self.runs), *size), dtype=bool)
        for index, runs in enumerate(self.runs):
            instances[index] = resized(from_runs(runs, own), size)
        crowd, void = resized(self.crowd, size), resized(self.void, size)
        return Annotation(instances, self.classes, crowd, void, boxed=self.boxed, numbers=self.numbers)

    def encode(self) -> bytes:
        record = {
            "classes": self.classes,
            "instances": self.runs,
            "crowd": to_runs(self.crowd),
            "void": to_runs(self.void),
        } | {name: values for name in OPTIONAL if (values := getattr(self, name))}
        return json.dumps(record, separators=(",", ":")).encode()

    @classmethod
    def decode(cls, content: bytes, size: Size) -> "PackedAnnotation":
        record = json.loads(content)
        crowd, void = from_runs(record["crowd"], size), from_runs(record["void"], size)
        optional = {name: tuple(record.get(name, ())) for name in OPTIONAL}
        return cls(record["instances"], tuple(record["classes"]), crowd, void, **optional)
