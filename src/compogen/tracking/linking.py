"""Links foreground into tracks, which compete for its pixels, each by where it expects to be and how it looks."""

from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import count, pairwise
from typing import NamedTuple

import cv2
import numpy as np
from scipy import ndimage
from torch import Tensor
from torch.nn import functional

from compogen.tracking.config import TrackerConfig
from compogen.tracking.foreground import Foreground, Frame, by_patch, by_pixel, histogram


@dataclass
class TrackState:
    shape: np.ndarray  # [h, w] from 0 to 1, with the parts that are hidden
    velocity: np.ndarray  # (x, y), over the scenery
    colours: np.ndarray
    feature: np.ndarray
    whole: float  # its area when nothing hides it
    config: TrackerConfig
    unseen: int = 0  # frames

    @classmethod
    def of(cls, region: np.ndarray, foreground: Foreground) -> "TrackState":
        cover = by_patch(region, foreground.frame.config.cell)
        velocity = np.average(foreground.frame.drift, (0, 1), cover)
        look = foreground.colours(region), _feature(cover, foreground.frame)
        return cls(region.astype(np.float32), velocity, *look, float(region.sum()), foreground.frame.config)

    @property
    def area(self) -> float:
        return float(self.shape.sum())

    def coast(self, camera: np.ndarray) -> None:
        """On to the next frame, to which `camera` takes points."""
        weights = self.shape.sum(axis=0), self.shape.sum(axis=1)
        centre = np.array([np.average(np.arange(len(along)), weights=along + 1e-9) for along in weights])
        self._move(cv2.perspectiveTransform(centre[None, None], camera)[0, 0] - centre + self.velocity)

    def swerve(self, likely: np.ndarray) -> np.ndarray:
        """Lay its shape over `likely` [h, w], at a price for leaving its path. Gives the shift (x, y)."""
        left, top, width, height = cv2.boundingRect((self.shape > 0.1).view(np.uint8))
        if not width:
            return np.zeros(2)
        reach = round(self.config.swerve * (self.area * (1 + self.unseen / 4)) ** 0.5) + 1
        around = np.pad(likely, reach)[top : top + height + 2 * reach, left : left + width + 2 * reach]
        shape = self.shape[top : top + height, left : left + width]
        shifts = np.indices((2 * reach + 1,) * 2)[::-1].reshape(2, -1).T - reach
        fit = cv2.matchTemplate(around, shape / shape.sum(), cv2.TM_CCORR).ravel()
        shift = shifts[(fit - 0.5 * np.square(shifts / reach).sum(axis=1)).argmax()]
        self._move(shift)
        return shift

    def _move(self, shift: np.ndarray) -> None:
        self.shape = cv2.warpAffine(self.shape, np.column_stack([np.eye(2), shift]), self.shape.shape[::-1])

    def claim(self, foreground: Foreground, window: tuple[slice, slice]) -> np.ndarray:
        """The log chance of each pixel in the window, were it this track's."""
        shape, config = self.shape[window], self.config
        away = cv2.distanceTransform((shape < shape.max() / 2).view(np.uint8), cv2.DIST_L2, 3)
        place = np.log(shape + config.off_shape) - away / (1 + config.edge * self.area**0.5)
        alike = by_pixel(_directions(foreground.frame) @ self.feature, config.cell)[window]
        colour = np.log(self.colours)[foreground.bins[window]]
        return cv2.GaussianBlur(place + colour + config.feature_weight * alike, (0, 0), 1)

    def learn(self, region: np.ndarray, foreground: Foreground, swerve: np.ndarray) -> None:
        """From the pixels that it has won."""
        if not region.any():
            self.unseen += 1
            return
        shown, config = min(1, int(np.count_nonzero(region)) / max(self.area, 1)), self.config
        self.velocity = self.velocity + config.velocity_rate * shown * swerve / (1 + self.unseen)
        others = foreground.inside & ~region
        rate = shown * (config.crowded_rate if (grown(region, 1) & others).any() else 1)
        self.shape += config.shape_rate * rate * (region + config.kept_behind * self.shape * others - self.shape)
        self.shape /= self.shape.max()
        self.colours += config.look_rate * rate * (foreground.colours(region) - self.colours)
        feature = _feature(by_patch(region, config.cell), foreground.frame)
        self.feature += config.look_rate * rate * (feature - self.feature)
        self.unseen, self.whole = 0, max(config.shrinking * self.whole, self.area)


def compete(
    tracks: dict[int, TrackState], foreground: Foreground, camera: np.ndarray
) -> tuple[np.ndarray, dict[int, np.ndarray]]:
    """Move the tracks on to this frame. Gives its labels [h, w], 0 on unexpected blobs, and their swerves."""
    for track in tracks.values():
        track.coast(camera)
    expected, usual = sum(track.shape for track in tracks.values()), foreground.colours(foreground.inside)
    config, swerves = foreground.frame.config, {}
    for name, track in tracks.items():
        likely = np.zeros_like(track.shape)
        likely[foreground.inside] = (2 * track.colours / (track.colours + usual)).clip(max=1)[
            foreground.bins[foreground.inside]
        ]
        swerves[name] = track.swerve(likely * (1 - (expected - track.shape).clip(max=1) / 2))
    labels = np.zeros(foreground.inside.shape, dtype=np.int32)
    blobs = ndimage.label(foreground.inside, np.ones((3, 3)))[0]
    areas = {name: track.area for name, track in tracks.items()}
    for number, window in enumerate(ndimage.find_objects(blobs), start=1):
        blob = blobs[window] == number
        covers = {name: track.shape[window][blob].sum() for name, track in tracks.items()}
        rivals = [name for name in tracks if covers[name] > config.claim * min(areas[name], blob.sum())]
        if len(rivals) > 1:
            claims = np.stack([tracks[name].claim(foreground, window)[blob] for name in rivals])
            prices = config.price * np.array([areas[name] for name in rivals])
            labels[window][blob] = np.take(rivals, _shared_out(claims, prices))
        elif rivals:
            labels[window][blob] = rivals[0]
    return labels, swerves


def _shared_out(claims: np.ndarray, prices: np.ndarray) -> np.ndarray:
    """The winner [pixel] of claims [rival, pixel]. A rival that adds too little is hidden, and wins none."""
    left = np.arange(len(claims))
    while len(left) > 1:
        second, best = np.sort(claims[left], axis=0)[-2:]
        worth = np.bincount(claims[left].argmax(axis=0), best - second, len(left)) / prices[left]
        if worth.min() >= 1:
            break
        left = np.delete(left, worth.argmin())
    return left[claims[left].argmax(axis=0)]


def grown(region: np.ndarray, reach: float) -> np.ndarray:
    return cv2.dilate(region.view(np.uint8), np.ones((2 * round(reach) + 1,) * 2, dtype=np.uint8)).view(bool)


@lru_cache(maxsize=1)
def _directions(frame: Frame) -> np.ndarray:
    """The features [row, column, dim] less their mean, at length 1. Only one frame's are kept, as they are large."""
    features = frame.features.float()
    return functional.normalize(features - features.mean(dim=(0, 1)), dim=2).numpy()


def _feature(cover: np.ndarray, frame: Frame) -> np.ndarray:
    mean = np.tensordot(cover, _directions(frame), 2)
    return mean / max(np.linalg.norm(mean), 1e-6)


# Starts a tentative track for any loose piece of foreground, and validates it before its frames are given out.


class Linked(NamedTuple):
    labels: np.ndarray  # [h, w], the names of tracks, which start anew in each scene
    areas: dict[int, int]
    lasting: set[int]  # the tracks that are in this frame or will be in a later one
    features: Tensor


class _Birth(NamedTuple):
    frame: int
    parent: int  # the track that it broke away from, or 0


def link(foregrounds: Iterable[Foreground], config: TrackerConfig) -> Iterator[Linked]:
    """Each frame of one scene."""
    linker = _Linker(config)
    for index, foreground in enumerate(foregrounds):
        linker.add(foreground, index)
        linker.validate(born_by=index - config.tentative)
        linker.validate_again(index)
        if len(linker.drafts) > config.held:
            yield linker.oldest()
    linker.validate(born_by=index)
    while linker.drafts:
        yield linker.oldest()


class _Linker:
    def __init__(self, config: TrackerConfig) -> None:
        self.config = config
        self.drafts: deque[Draft] = deque()
        self._tracks: dict[int, TrackState] = {}
        self._tentative: dict[int, _Birth] = {}
        self._young: dict[int, int] = {}  # validated, with the frames of their births
        self._next_try: dict[int, int] = {}  # the frame from which a track may be tried for parts again
        self._names = count(1)

    def add(self, foreground: Foreground, index: int) -> None:
        tracks, config = self._tracks, self.config
        labels, swerves = compete(tracks, foreground, np.linalg.pinv(foreground.frame.camera))
        for parent in [0, *tracks]:
            gap = config.gap * tracks[parent].area ** 0.5 if parent else 0
            pieces = _pieces(foreground.inside & (labels == parent), gap, config)
            if parent and not _has_parted(tracks[parent], pieces):
                continue
            for piece in pieces[1:] if parent else pieces:
                labels[piece] = self._start(piece, foreground, _Birth(index, parent))
            if parent:
                tracks[parent] = TrackState.of(pieces[0], foreground)
        for parent in [name for name in tracks if index >= self._next_try.get(name, 0)]:
            self._try_parts(parent, labels, foreground, index)
        for name, swerve in swerves.items():
            tracks[name].learn(labels == name, foreground, swerve)
        self.drafts.append(Draft(foreground, labels, index))
        self._tracks = {
            name: track for name, track in tracks.items() if track.unseen <= config.patience and track.area > 1
        }
        self._next_try = {name: frame for name, frame in self._next_try.items() if frame > index}

    def _start(self, region: np.ndarray, foreground: Foreground, birth: _Birth) -> int:
        name = next(self._names)
        self._tracks[name], self._tentative[name] = TrackState.of(region, foreground), birth
        return name

    def _try_parts(self, parent: int, labels: np.ndarray, foreground: Foreground, index: int) -> None:
        """Objects that touch from first to last never come loose, so parts of another hue start tracks too."""
        for part in _coloured_parts(labels == parent, foreground.frame.pixels, self.config)[1:]:
            labels[part] = name = self._start(part, foreground, _Birth(index, parent))
            self._tracks[parent] = TrackState.of(labels == parent, foreground)
            self._next_try[parent] = self._next_try[name] = index + self.config.retry

    def validate(self, born_by: int) -> None:
        """A new track is part of another, a flicker, one that was lost, or an object of its own."""
        for name in [name for name, birth in self._tentative.items() if birth.frame <= born_by]:
            birth = self._tentative.pop(name)
            self._young[name] = birth.frame
            if whole := _whole_of(name, self.drafts, self.config):
                self._merge(name, whole)
            elif sum(name in draft.areas for draft in self.drafts) < min(self.config.proof, len(self.drafts) / 2):
                self._merge(name, birth.parent)
            elif lost := _lost_as(name, self.drafts, self.config):
                self._merge(name, lost)
            elif birth.parent:
                _divide(name, birth.parent, [draft for draft in self.drafts if draft.index <= birth.frame])
                # The name goes on with whichever of the two was the parent in the frames that were given out.
                if self.drafts[0].areas.get(name, 0) > self.drafts[0].areas.get(birth.parent, 0):
                    self._rename({name: birth.parent, birth.parent: name})

    def validate_again(self, index: int) -> None:
        """The pieces of one that came out from behind a sign were seen apart, but have travelled as one since."""
        for name in [name for name, born in self._young.items() if born <= index - self.config.held]:
            del self._young[name]
            if (whole := _carried_by(name, list(self.drafts)[-self.config.tentative :], self.config)) in self._young:
                self._merge(name, whole)

    def oldest(self) -> Linked:
        lasting = {name for draft in self.drafts for name in draft.areas}
        draft = self.drafts.popleft()
        return Linked(draft.labels, draft.areas, lasting, draft.foreground.frame.features)

    def _merge(self, name: int, whole: int) -> None:
        last = self.drafts[-1]
        if name in last.areas and whole:
            self._tracks[whole] = TrackState.of(np.isin(last.labels, (name, whole)), last.foreground)
        if whole in self._tracks or not whole:
            self._tracks.pop(name, None)
        self._rename({name: whole})

    def _rename(self, names: dict[int, int]) -> None:
        for draft in self.drafts:
            for new, region in [(names[old], draft.labels == old) for old in names.keys() & draft.areas.keys()]:
                draft.give(region, new)
        for name, birth in self._tentative.items():
            parent = names.get(birth.parent, birth.parent)
            self._tentative[name] = _Birth(birth.frame, 0 if parent == name else parent)
        self._tracks = {names.get(name, name): track for name, track in self._tracks.items()}


def _has_parted(track: TrackState, pieces: list[np.ndarray]) -> bool:
    """Whether its pieces are objects. What a pole cuts in two loses area, and its pieces stay near."""
    if len(pieces) < 2:
        return False
    region = np.logical_or.reduce(pieces)
    return region.sum() > track.config.intact * track.whole or len(_pieces(region, track.whole**0.5, track.config)) > 1


def _pieces(region: np.ndarray, gap: float, config: TrackerConfig) -> list[np.ndarray]:
    """Those that could be objects, largest first."""
    pieces = cv2.connectedComponents(grown(region, gap / 2).view(np.uint8))[1]
    areas, smallest = np.bincount(pieces[region]), config.smallest_piece * config.cell**2
    return [region & (pieces == piece) for piece in np.argsort(-areas) if areas[piece] >= smallest]


def _coloured_parts(region: np.ndarray, pixels: np.ndarray, config: TrackerConfig) -> list[np.ndarray]:
    """Its solid pieces of one hue each, largest first. Only how they move later can tell if they are objects."""
    smallest, thinnest = config.smallest_part * config.cell**2, np.ones((config.thinnest_part,) * 2, dtype=np.uint8)
    if np.count_nonzero(region) < 2 * smallest:
        return []
    hue, saturation, _ = cv2.split(cv2.cvtColor(pixels, cv2.COLOR_RGB2HSV))
    vivid = region & (saturation >= config.vivid)
    counts = np.bincount(hue[vivid], minlength=180).astype(float)
    counts = ndimage.gaussian_filter1d(counts, config.hue_spread, mode="wrap")
    peaks = np.flatnonzero((counts > np.roll(counts, 1)) & (counts >= np.roll(counts, -1)))
    if len(peaks := peaks[counts[peaks] > config.faintest_peak]) < 2:
        return []
    nearest = np.abs((np.arange(180)[:, None] - peaks + 90) % 180 - 90).argmin(axis=1)[hue]
    parts = []
    for kind in range(len(peaks)):
        solid = cv2.morphologyEx((vivid & (nearest == kind)).view(np.uint8), cv2.MORPH_OPEN, thinnest)
        count, pieces = cv2.connectedComponents(solid)
        parts += [part for piece in range(1, count) if (part := pieces == piece).sum() >= smallest]
    return sorted(parts, key=np.count_nonzero, reverse=True)


# Track validation: what the frames before and after say of a new track.


@dataclass
class Draft:
    """A frame whose labels may still change."""

    foreground: Foreground
    labels: np.ndarray  # [h, w], the names of tracks
    index: int
    areas: dict[int, int] = field(init=False)  # by track in view

    def __post_init__(self) -> None:
        names, areas = np.unique(self.labels[self.labels > 0], return_counts=True)
        self.areas = dict(zip(names.tolist(), areas.tolist(), strict=True))

    def give(self, region: np.ndarray, name: int) -> None:
        self.labels[region] = name
        self.__post_init__()

    def centre(self, name: int) -> np.ndarray:
        return np.argwhere(self.labels == name).mean(axis=0)


def _whole_of(name: int, drafts: Sequence[Draft], config: TrackerConfig) -> int:
    """The track that it mostly touches and is hardly ever seen apart from, or 0."""
    seen = [draft for draft in drafts if name in draft.areas]
    touching: Counter[int] = Counter()
    apart: Counter[int] = Counter()
    for draft in seen:
        around = grown(draft.labels == name, 1 + config.gap * draft.areas[name] ** 0.5)
        near = set(np.unique(draft.labels[around]).tolist())
        touching.update(near - {0, name})
        apart.update(draft.areas.keys() - near)
    wholes = [
        one for one, count in touching.items() if 2 * count >= len(seen) and apart[one] < min(config.proof, count)
    ]
    return max((one for one in wholes if not _slide(name, one, seen, config)), key=touching.__getitem__, default=0)


def _carried_by(name: int, drafts: Sequence[Draft], config: TrackerConfig) -> int:
    """The track that it is a part of while both travel, or 0. Objects that only rest on each other are two."""
    seen = [draft for draft in drafts if name in draft.areas]
    if len(seen) < len(drafts) / 2:
        return 0
    travel = np.hypot(*(seen[-1].centre(name) - seen[0].centre(name)))
    return _whole_of(name, seen, config) if travel > seen[-1].areas[name] ** 0.5 else 0


def _slide(name: int, other: int, drafts: Sequence[Draft], config: TrackerConfig) -> bool:
    """Whether the two shift against each other further than the parts of one body do."""
    both = [draft for draft in drafts if other in draft.areas]
    offsets = np.array([draft.centre(name) - draft.centre(other) for draft in both])
    size = np.median([draft.areas[name] + draft.areas[other] for draft in both]) ** 0.5
    smaller = np.median([min(draft.areas[name], draft.areas[other]) for draft in both])
    shift = np.hypot(*np.ptp(np.quantile(offsets, [0.1, 0.9], axis=0), axis=0))
    return bool(smaller >= config.smallest_part * config.cell**2 and shift > config.slide * size)


def _lost_as(name: int, drafts: Sequence[Draft], config: TrackerConfig) -> int:
    """The track of like colours that was last seen near where this one first was, or 0."""

    def colours(one: int) -> np.ndarray:
        return histogram(np.concatenate([draft.foreground.bins[draft.labels == one] for draft in drafts]), config)

    first = next(draft for draft in drafts if name in draft.areas)
    likeness = {}
    for other, last in {other: draft for draft in drafts for other in draft.areas}.items():
        size = max(draft.areas.get(one, 0) for draft in drafts for one in (name, other)) ** 0.5
        wait = first.index - last.index
        if wait > 0 and np.hypot(*(first.centre(name) - last.centre(other))) < size * (1 + config.stray * wait):
            likeness[other] = np.sqrt(colours(name) * colours(other)).sum()
    return max((one for one in likeness if likeness[one] > config.same_colours), key=likeness.__getitem__, default=0)


def _divide(name: int, parent: int, drafts: Sequence[Draft]) -> None:
    """Follow two tracks back from the last frame, where they parted, through those in which they were taken for one."""
    last = drafts[-1]
    if not {name, parent} <= last.areas.keys():
        return
    pair = {one: TrackState.of(last.labels == one, last.foreground) for one in (parent, name)}
    for track in pair.values():
        track.velocity = -track.velocity
    for later, draft in pairwise(reversed(drafts)):
        both = replace(draft.foreground, inside=draft.labels == parent)
        labels, swerves = compete(pair, both, later.foreground.frame.camera)
        for one, track in pair.items():
            track.learn(labels == one, both, swerves[one])
        draft.give(labels == name, name)
