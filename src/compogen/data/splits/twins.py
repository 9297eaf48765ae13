"""Finds twins: images or videos that come from one original, and so must not be on both sides of a split."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import scipy  # whose parts load when they are first used

from compogen.data.io.images import unpadded_place
from compogen.data.store.dataset import Dataset

GREY_SIDE, COLOUR_SIDE = 32, 8  # of the thumbnails. Compression keeps brightness more finely than colour.
SEARCHED_DIMENSIONS, NEIGHBOURS = 16, 8
GREY_TOLERANCE, COLOUR_TOLERANCE = 0.012, 0.035  # the mean difference of copies' thumbnails, over their range
PEAK, PEAK_PER_MEAN = 0.03, 5  # their largest difference is at most PEAK + PEAK_PER_MEAN * that mean
LEAST_GAP = 5  # frames of a video that are this near are always twins, and those twice as far never are
LAG, MOST_GROWTH = 4, 0.7  # in a video, one step changes under this share of what LAG steps change
WINDOW, LEAST_GROWING = 9, 0.7  # that must hold for this share of so many frames in a row
MOST_STEP = 0.8  # of a frame's contrast. A larger change is a cut.
MOST_WHOLE_SHARE = 0.4  # of the episodes. A larger group is never held out whole.
MOST_LOST_SHARE = 0.3  # of the episodes, that cutting groups apart may leave in no split
ROBOFLOW = re.compile(r"\.rf\.[0-9a-zA-Z]+\.\w+$")
SPLIT_FOLDER = re.compile(r"(?<![^/])(?:train|val|valid|test)/", re.IGNORECASE)
NUMBERED = re.compile(r"(.*?)([0-9]{1,18})([^0-9]*)", re.DOTALL)
FROM_MOVIE = re.compile(r"[._](?:mp4|mov|avi|mkv|webm)[-_]", re.IGNORECASE)

Link = tuple[int, Hashable]  # an episode, and an original that it comes from


class Twins:
    """Episodes are twins if they share an original. A group holds twins, their twins, and so on."""

    def __init__(self, count: int, links: Iterable[Link] = ()) -> None:
        numbers: dict[Hashable, int] = {}
        pairs = [(episode, numbers.setdefault(original, len(numbers))) for episode, original in links]
        rows, columns = np.array(pairs, dtype=np.int64).reshape(-1, 2).T
        self._uses = scipy.sparse.csr_array(
            (np.ones(len(rows), dtype=bool), (rows, columns)), shape=(count, len(numbers))
        )
        graph = scipy.sparse.csr_array(
            (np.ones(len(rows), dtype=bool), (rows, count + columns)), (count + len(numbers),) * 2
        )
        labels = scipy.sparse.csgraph.connected_components(graph, directed=False)[1]
        self.groups: np.ndarray = labels[:count]
        # From 0 to 1 along each group, with twins near one another. For the frames of a video, that is time.
        self.places = np.zeros(count)
        if numbers:
            order = scipy.sparse.csgraph.reverse_cuthill_mckee(
                scipy.sparse.csr_matrix(self._uses.T @ self._uses), symmetric_mode=True
            )[::-1]
            order = order[np.argsort(labels[count:][order], kind="stable")]
            _, firsts, sizes = np.unique(labels[count:][order], return_index=True, return_counts=True)
            along = np.empty(len(order))
            along[order] = (np.arange(len(order)) - firsts.repeat(sizes)) / sizes.repeat(sizes)
            self.places[rows] = 1
            np.minimum.at(self.places, rows, along[columns])

    def among(self, episodes: np.ndarray, others: np.ndarray) -> np.ndarray:
        """For each of `episodes`, one of its twins in `others`, or -1."""
        owners, found = np.full(self._uses.shape[1], -1), np.full(len(episodes), -1)
        rows, originals = self._uses[others].nonzero()
        owners[originals] = others[rows]
        rows, originals = self._uses[episodes].nonzero()
        np.maximum.at(found, rows, owners[originals])
        return found

    def take(self, spare: np.ndarray, kept: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        """About `count` of `spare`, and the rest of it. None that is taken has a twin in the rest, or in `kept`.

        Whole groups are taken from the front. Where they are too few, as with one long video, the ends of the other
        groups are cut off, and the twins of those ends are left out of both.
        """
        groups = self.groups[spare]
        _, firsts, members, sizes = np.unique(groups, return_index=True, return_inverse=True, return_counts=True)
        fits = sizes <= max(count, MOST_WHOLE_SHARE * (len(spare) + len(kept)))
        free = np.flatnonzero(fits & ~np.isin(groups[firsts], self.groups[kept]))
        free = free[np.argsort(firsts[free])]
        is_taken = np.isin(members, free[sizes[free].cumsum() - sizes[free] < count])
        taken, rest = spare[is_taken], spare[~is_taken]
        if 2 * len(taken) >= count:
            return taken, rest
        ends = rest[(self.places[rest] > 0) & (self.among(rest, kept) < 0)]
        ends = ends[np.argsort(-self.places[ends], kind="stable")][: count - len(taken)]
        while True:
            is_near = self.among(rest, ends) >= 0
            if len(ends) < 2 or is_near.sum() - len(ends) <= MOST_LOST_SHARE * len(rest):
                return np.r_[taken, ends], rest[~is_near]
            ends = ends[: len(ends) * 3 // 4]


def may_have_twins(provenance: Mapping[str, Any]) -> bool:
    """Generated and rendered scenes are each made anew, so two that look alike are no leak."""
    return "imported" in provenance and not provenance.get("rendered")


def twins_of(dataset: Dataset) -> Twins:
    if not may_have_twins(dataset.manifest["provenance"]):
        return Twins(len(dataset))
    return find_twins(dataset.frames, dataset.offsets, dataset.sources or (), dataset.origins)


def find_twins(
    frames: np.ndarray, offsets: np.ndarray, sources: Sequence[str] = (), origins: Sequence[Sequence[str]] = ()
) -> Twins:
    """From a dataset's frames, each episode's file, and the files that each was composed from."""
    import cv2  # slow to load, and `import compogen.data` comes here

    count, is_video = len(offsets) - 1, len(frames) >= len(offsets)
    # A video is known by its first, middle and last frames.
    shown = np.linspace(offsets[:-1], offsets[1:] - 1, 3 if is_video else 1).astype(int).T
    grey = np.empty((*shown.shape, GREY_SIDE, GREY_SIDE), np.uint8)
    colour = np.empty((*shown.shape, COLOUR_SIDE, COLOUR_SIDE, 3), np.uint8)
    pixels = np.asarray(frames)  # slicing a memory map is slow
    for place, index in np.ndenumerate(shown):
        image = np.ascontiguousarray(pixels[index][unpadded_place(pixels[index])][..., -3:])
        small = cv2.resize(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), grey.shape[2:], interpolation=cv2.INTER_AREA)
        grey[place] = cv2.GaussianBlur(small, (0, 0), 1)  # resampling filters differ in the finest detail
        colour[place] = cv2.resize(image, colour.shape[2:4], interpolation=cv2.INTER_AREA)
    copies = _copies(grey.reshape(count, -1), colour.reshape(count, -1))
    links = [(episode, copies[episode]) for episode in np.flatnonzero(np.bincount(copies)[copies] > 1).tolist()]
    if not is_video:
        links += [*_named_twins(sources, origins), *_neighbouring_frames(sources, colour.reshape(count, -1))]
    return Twins(count, links)


def _copies(grey: np.ndarray, colour: np.ndarray) -> np.ndarray:
    """A number for each row of thumbnails, which its copies share."""
    digests = [hashlib.sha1(one.tobytes() + other.tobytes()).digest() for one, other in zip(grey, colour, strict=True)]
    _, distinct, same = np.unique(np.array(digests), return_index=True, return_inverse=True)
    # Comparing all pairs would take hours, so a tree over the principal components proposes a few for each.
    points = colour[distinct].astype(np.float32)
    points -= points.mean(axis=0)
    axes = np.linalg.eigh(points.T @ points)[1][:, -SEARCHED_DIMENSIONS:]
    reach = 255 * COLOUR_TOLERANCE * points.shape[1] ** 0.5
    tree = scipy.spatial.KDTree(points @ axes)
    nearest = tree.query(tree.data, NEIGHBOURS + 1, eps=1, distance_upper_bound=reach)[1]
    pairs = np.c_[np.arange(len(points)).repeat(NEIGHBOURS + 1), nearest.ravel()]
    pairs = pairs[(pairs[:, 0] != pairs[:, 1]) & (pairs[:, 1] < len(points))]
    ranges = np.maximum(np.ptp(grey, axis=1), np.ptp(colour.reshape(len(colour), -1, 3), axis=1).max(axis=1))
    for thumbnails, tolerance in (colour, COLOUR_TOLERANCE), (grey, GREY_TOLERANCE):
        parts = np.array_split(distinct[pairs], len(pairs) // 4096 + 1)
        pairs = pairs[np.concatenate([_alike(thumbnails[one], ranges[one].min(axis=1), tolerance) for one in parts])]
    graph = scipy.sparse.csr_array((np.ones(len(pairs), dtype=bool), tuple(pairs.T)), shape=(len(points),) * 2)
    return scipy.sparse.csgraph.connected_components(graph, directed=False)[1][same]


def _alike(pairs: np.ndarray, ranges: np.ndarray, tolerance: float) -> np.ndarray:
    """Copies agree everywhere. Images that share a background agree on average, and differ where the object is."""
    differences = pairs.max(axis=1) - pairs.min(axis=1)
    mean = differences.mean(axis=1)
    return (mean <= tolerance * ranges) & (differences.max(axis=1) <= PEAK * ranges + PEAK_PER_MEAN * mean)


def _named_twins(sources: Sequence[str], origins: Sequence[Sequence[str]]) -> Iterator[Link]:
    """Roboflow names each augmented copy ORIGINAL.rf.HASH.jpg. A replayed scene is a twin of both of its images."""
    used = {name for names in origins for name in names}
    yield from ((episode, name) for episode, names in enumerate(origins) for name in names)
    for episode, source in enumerate(sources):
        if source in used:
            yield episode, source
        if ROBOFLOW.search(source):
            yield episode, SPLIT_FOLDER.sub("", ROBOFLOW.sub(".rf.", source))


def _neighbouring_frames(sources: Sequence[str], colour: np.ndarray) -> Iterator[Link]:
    """Frames are numbered files. Those of one video may have been sorted into several folders."""
    sequences = defaultdict(list)
    for episode, source in enumerate(sources):
        folder, _, name = ROBOFLOW.sub(".rf", source).rpartition("/")
        if match := NUMBERED.fullmatch(re.sub(r"\.\w+$", "", name)):  # pages end in their number: stack.tif#3
            for where in {folder, SPLIT_FOLDER.sub("", f"{folder}/"), None}:
                sequences[where, match[1], match[3]].append((int(match[2]), episode))
    for (where, prefix, _), numbered in sequences.items():
        numbers, episodes = np.array(sorted(numbered)).T
        times = np.unique(numbers, return_inverse=True)[1]
        if FROM_MOVIE.search(prefix):
            shots = [slice(None)] if where is not None else []
        else:
            shots = _shots(colour[episodes].astype(np.float32)) if times[-1] + 1 == len(times) > LAG + 1 else []
        for shot in shots:
            first = episodes[shot][0]
            for episode, time in zip(episodes[shot].tolist(), (times[shot] // LEAST_GAP).tolist(), strict=True):
                yield from ((episode, (where, first, time + later)) for later in (0, 1))


def _shots(thumbnails: np.ndarray) -> list[slice]:
    """The stretches in which images differ more the farther apart they are. Sorted photographs do not."""
    thumbnails -= thumbnails.mean(axis=1, keepdims=True)  # exposure may change
    steps, leaps = (np.abs(thumbnails[lag:] - thumbnails[:-lag]).mean(axis=1) for lag in (1, LAG))
    spans = np.lib.stride_tricks.sliding_window_view(steps, LAG)
    # In a video no one step explains a leap, as it does between two runs of similar photographs.
    grows = (spans.mean(axis=1) < MOST_GROWTH * leaps) & (spans.max(axis=1) < leaps)
    width = min(WINDOW, len(grows))
    moving = (
        np.convolve(np.convolve(grows, np.ones(width), "valid") > LEAST_GROWING * width, np.ones(width + LAG - 1)) > 0
    )
    joined = moving & (steps < MOST_STEP * np.abs(thumbnails[1:]).mean(axis=1))
    cuts = [0, *(np.flatnonzero(~joined) + 1), len(thumbnails)]
    return [slice(start, stop) for start, stop in pairwise(cuts) if stop - start > LAG]
