"""What the pipeline asks of a family that follows objects through video at its own size."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from PIL import Image
from torch import Tensor

from compogen.compositing.cutouts import CutOut
from compogen.compositing.pasting import without
from compogen.data.store.dataset import Dataset
from compogen.interfaces.forecasts import Detections, Forecaster, TrackTable
from compogen.nn.world_model import WorldModel
from compogen.runs.segmentation_config import CompositingConfig

CONTRASTIVE = "cwm"  # the method of `RealVideoModel.network`


@dataclass(frozen=True)
class Followed:
    """Consecutive frames of a dataset, and the objects that were found in them."""

    frames: range
    tracks: TrackTable
    masks: Sequence[np.ndarray]  # uint8 slots [H, W] for each frame
    looks: np.ndarray  # [row of the tracks, dim], each object's mean features
    confidences: np.ndarray  # [row of the tracks]

    def confidences_in(self, frame: int) -> dict[int, float]:
        """By slot."""
        rows = self.tracks.rows(frame)
        return dict(zip(self.tracks.slots[rows].tolist(), self.confidences[rows].tolist(), strict=True))

    def numbered(self, frame: int) -> np.ndarray:
        """A frame's mask, with the number of each track in the place of its slot."""
        rows, numbers = self.tracks.rows(frame), np.zeros(256, np.int64)
        numbers[self.tracks.slots[rows]] = self.tracks.numbers[rows]
        return numbers[self.masks[frame]]


class PairedFrames(NamedTuple):
    """A frame, and for each object of a cast the same frame with that one moved."""

    before: Image.Image
    after: list[Image.Image]


def stretches(dataset: Dataset, split: str, most: int) -> list[range]:
    """The frames of a split's episodes, up to `most` in all. Of too many, the same random ones are taken every time."""
    chosen = []
    for episode in np.random.default_rng(0).permutation(dataset.splits[split]):
        frames = range(*dataset.offsets[episode : episode + 2].tolist())
        if most > 0:
            chosen.append(frames[:most])
        most -= len(frames)
    return sorted(chosen, key=lambda frames: frames.start)


class RealVideoModel(Forecaster):
    """Its config has `slots`, `context`, `horizon`, `pairs`, and the caps `train_frames` and `test_frames`."""

    config: Any
    sees = "real videos"
    network: WorldModel  # of a distributed code, which it encodes from `features`

    @abstractmethod
    def follow(self, dataset: Dataset, clips: Sequence[range]) -> list[Followed]:
        """Each clip is tracked by itself."""

    @abstractmethod
    def unlinked(self, picture: Image.Image) -> np.ndarray:
        """The mask of a frame that is seen alone, as a baseline for tracks."""

    @abstractmethod
    def ahead(self, tracks: TrackTable) -> np.ndarray:
        """Boxes [row, horizon, 4] that follow each row of the tracks, from that frame and earlier ones alone."""

    @abstractmethod
    def features(self, pictures: Iterable[Image.Image]) -> Iterator[Tensor]:
        """Frozen features [dim, row, column] of each."""


# Frames in which tracked objects stand elsewhere, composed from their own pixels.
SMALLEST_GROWTH, LARGEST_GROWTH = 0.5, 2.0


class Sprite(NamedTuple):
    cutout: CutOut  # cropped to the object
    centre: np.ndarray  # x and y of its centroid, within the cut-out

    @classmethod
    def of(cls, picture: Image.Image, inside: np.ndarray) -> Self:
        """`inside` is bool [H, W], at the picture's size."""
        cutout = CutOut(picture, Image.fromarray(inside).convert("L")).cropped()
        return cls(cutout, np.argwhere(cutout.inside).mean(axis=0)[::-1] + 0.5)

    def scaled(self, factor: float) -> Self:
        width, height = (max(1, round(factor * side)) for side in self.cutout.image.size)
        return type(self)(self.cutout.resized((width, height)), factor * self.centre)


def cleared(picture: Image.Image, inside: np.ndarray) -> Image.Image:
    return without(CutOut(picture, Image.fromarray(inside).convert("L")), CompositingConfig())


def pasted(ground: Image.Image, cuts: Sequence[Sprite], centres: np.ndarray) -> Image.Image:
    """Each cut-out with its centroid at that x and y. The one that reaches lowest is taken to be nearest."""
    corners = [np.rint(centre - cut.centre).astype(int).tolist() for cut, centre in zip(cuts, centres, strict=True)]
    scene = ground.copy()
    for cut, corner in sorted(zip(cuts, corners, strict=True), key=lambda one: one[1][1] + one[0].cutout.mask.height):
        scene.paste(cut.cutout.image, corner, cut.cutout.mask)
    return scene


def rolled_out(picture: Image.Image, mask: np.ndarray, boxes: np.ndarray) -> Iterator[Image.Image]:
    """The picture, with the objects of its mask moved to each step of `boxes` [object, step, 4]."""
    _, slots, own = Detections.of(mask)
    ground, cuts = cleared(picture, mask > 0), [Sprite.of(picture, mask == slot) for slot in slots]
    for moved in boxes.swapaxes(0, 1):
        growth = np.sqrt((moved[:, 2:] / own[:, 2:]).prod(axis=1)).clip(SMALLEST_GROWTH, LARGEST_GROWTH)
        yield pasted(ground, [cut.scaled(factor) for cut, factor in zip(cuts, growth, strict=True)], moved[:, :2])


# Pairs of frames in which one object moves, which real video lacks (for Saanum et al., section 3.2). A cast of tracked
# objects is pasted on a held-out frame. All draw their places from one pool and move equally far, so that only its look
# can tell which one moved. Each scene cuts them from other frames, so that no one seam names them.
MOVE = 0.04  # of the frame's side: about one patch
LEAST_TRAVEL = 0.02  # of the frame's side, from the first sight of an object to the farthest
LARGEST_SHARE = 0.25  # of the frame, for an object's box
LAYOUTS_TRIED = 30


def cast_of(tracks: TrackTable, most: int) -> tuple[np.ndarray, int]:
    """Long-lived tracks that move, and their frames in all. They share a frame, so no two are one object."""
    lives = np.zeros(tracks.numbers.max(initial=0) + 1, int)
    for number in np.unique(tracks.numbers):
        boxes = tracks.boxes[tracks.numbers == number] / tracks.side
        travels = np.linalg.norm(boxes[:, :2] - boxes[0, :2], axis=1).max() > LEAST_TRAVEL
        lives[number] = len(boxes) * (travels and np.median(boxes[:, 2:].prod(axis=1)) < LARGEST_SHARE)
    together = (tracks.numbers[tracks.rows(frame)] for frame in range(tracks.length))
    ranked = (numbers[np.argsort(-lives[numbers], kind="stable")[:most]] for numbers in together)
    cast = max((numbers[lives[numbers] > 0] for numbers in ranked), key=lambda one: (len(one), lives[one].sum()))
    return cast, int(lives[cast].sum())


@dataclass(frozen=True)
class ComposedPairs(Sequence[PairedFrames]):
    """Each is composed when it is asked for, and is the same every time."""

    dataset: Dataset
    clip: Followed
    cast: np.ndarray
    length: int
    hollow: bool

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, number: Any) -> Any:
        rng, tracks = np.random.default_rng(range(self.length)[number]), self.clip.tracks
        rows = [rng.choice(np.flatnonzero(tracks.numbers == one)) for one in self.cast]
        cuts = [self._cut(tracks.frames[row], tracks.numbers[row]) for row in rows]
        picture, mask = self._frame(int(rng.integers(tracks.length)))
        ground, places = cleared(picture, np.isin(mask, self.cast)), self._places(rng)
        turns = rng.uniform(0, 2 * np.pi, len(cuts))
        moves = MOVE * tracks.side * np.stack([np.cos(turns), np.sin(turns)], axis=1)
        after = [pasted(ground, cuts, places + moves * alone[:, None]) for alone in np.eye(len(cuts))]
        return PairedFrames(pasted(ground, cuts, places), after)

    def _frame(self, frame: int) -> tuple[Image.Image, np.ndarray]:
        return self.dataset.picture(self.clip.frames[frame]), self.clip.numbered(frame)

    def _cut(self, frame: int, number: int) -> Sprite:
        picture, mask = self._frame(frame)
        return Sprite.of(cleared(picture, mask > 0) if self.hollow else picture, mask == number)

    def _places(self, rng: np.random.Generator) -> np.ndarray:
        """Where the cast has been seen. Of a few layouts, the first without overlap, or else the roomiest."""
        boxes = self.clip.tracks.boxes[np.isin(self.clip.tracks.numbers, self.cast)]
        layouts = rng.choice(boxes[:, :2], (LAYOUTS_TRIED, len(self.cast)))
        first, second = np.triu_indices(len(self.cast), 1)
        needed = np.median(boxes[:, 2:], axis=0) + MOVE * self.clip.tracks.side
        room = (np.abs(layouts[:, first] - layouts[:, second]) / needed).max(axis=2).min(axis=1)
        return layouts[room.clip(max=1).argmax()]


def paired_scenes(
    dataset: Dataset, clips: Sequence[Followed], count: int, objects: int, hollow: bool
) -> Sequence[PairedFrames]:
    """From the clip with the best cast, or none if too few objects move.

    With `hollow` they are the same, but each outline holds the background that its object was cut from.
    """
    casts = [(*cast_of(clip.tracks, objects), clip) for clip in clips]
    cast, _, clip = max(casts, key=lambda one: (len(one[0]), one[1]))
    return ComposedPairs(dataset, clip, cast, count, hollow) if len(cast) > 1 else []
