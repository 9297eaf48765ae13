"""How each frame moved on from the one before, and which frames the segmenter must see."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice, pairwise, product
from typing import Any, NamedTuple

import cv2
import numpy as np
from PIL import Image

from compogen.backbones.patches import Grid
from compogen.data.io.pictures import reduced
from compogen.data.store.annotations import windows
from compogen.runs.segmentation_config import PatchesConfig
from compogen.segmentation.encoder import scene_grid
from compogen.support.threads import in_threads
from compogen.tracking.config import TrackerConfig

CELL = 12  # working pixels along one patch
MISMATCH = 20  # grey levels, beyond which two pixels are simply different
STALE = 2  # grey levels, that each frame of distance counts against a keyframe
SPEED = 0.3  # pixels a frame, from which something moves
SPECK = 0.2  # of the largest piece of a mask
JUMP = 5  # times as much as before is unexplained at a cut, however dark the scenes
SAMPLED = np.s_[CELL // 2 :: CELL, CELL // 2 :: CELL]  # the middle of each patch


class Frame(NamedTuple):
    """Arrays are at the working size [h, w]. A flow gives the x and y of each pixel in the other frame."""

    pixels: np.ndarray  # uint8 [h, w, 3]
    back: np.ndarray  # the flow from this frame to the one before
    forth: np.ndarray  # and from that one to this
    camera: np.ndarray  # the homography from this frame's scenery to that of the one before


class Span(NamedTuple):
    """The frames after one keyframe, up to and with the next."""

    frames: list[Frame]
    picture: Image.Image  # of that last one
    before: np.ndarray  # the pixels of the frame before it


def coordinates(size: tuple[int, ...]) -> np.ndarray:
    return np.indices(size[:2], dtype=np.float32)[::-1].transpose(1, 2, 0).copy()


def warped(values: np.ndarray, flow: np.ndarray, interpolation: int = cv2.INTER_LINEAR) -> np.ndarray:
    """The other frame's values, at the pixels of the frame that the flow starts from."""
    return cv2.remap(values, flow, None, interpolation, borderMode=cv2.BORDER_REPLICATE)


def difference(pixels: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Uint8 [h, w], the largest over the colours."""
    red, green, blue = cv2.split(cv2.absdiff(pixels, others))
    return cv2.max(red, cv2.max(green, blue))


def by_patch(values: np.ndarray) -> np.ndarray:
    size = values.shape[1] // CELL, values.shape[0] // CELL
    return cv2.resize(values, size, interpolation=cv2.INTER_AREA)


def without_specks(mask: np.ndarray) -> np.ndarray:
    _, pieces, stats, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8), connectivity=4)
    areas = np.r_[0, stats[1:, cv2.CC_STAT_AREA]]
    return np.asarray((areas > SPECK * areas.max())[pieces])


def carried(places: np.ndarray, flows: Iterable[np.ndarray]) -> np.ndarray:
    """Points [point, (x, y)], in patches, after those flows. One that leaves the frame moves as the border does."""
    for flow in flows:
        nearest = np.rint(CELL * places).astype(int).clip(0, np.subtract(flow.shape[1::-1], 1))
        places = places + (flow[nearest[:, 1], nearest[:, 0]] - nearest).astype(np.float32) / CELL
    return places


def spans(pictures: Iterable[Image.Image], patches: PatchesConfig, config: TrackerConfig) -> Iterator[Span]:
    """The first and the last frame are keyframes, and so are those on both sides of a jump."""

    def seen(picture: Image.Image) -> tuple[Image.Image, np.ndarray]:
        return (picture := reduced(picture)), _working(picture, scene_grid(picture, patches))

    looks = in_threads(seen, pictures)
    if not (opening := [*islice(looks, 2)]):
        return
    first, second = opening[0], opening[-1]
    yield Span(
        [_moved((second, first))[1]], first[0], second[1]
    )  # it has no frame before, so the next shows its motion
    frames, strain, latest, before, last = list[Frame](), 0.0, *first, first[1]
    usual = 1.0
    for picture, frame, unexplained in in_threads(_moved, pairwise(chain(opening, looks))):
        is_jump = unexplained > JUMP * (usual + 0.01)
        unexplained, usual = 1 if is_jump else unexplained, unexplained
        if frames and (len(frames) == config.stride or strain + unexplained > config.strain):
            yield Span(frames, latest, before)
            frames, strain = [], 0
        frames.append(frame)
        strain, latest, before, last = strain + unexplained, picture, last, frame.pixels
    if frames:
        yield Span(frames, latest, before)


def _working(picture: Image.Image, grid: Grid) -> np.ndarray:
    return np.array(picture.resize((CELL * grid[1], CELL * grid[0]), Image.Resampling.BILINEAR))


def _moved(pair: tuple[tuple[Image.Image, np.ndarray], ...]) -> tuple[Image.Image, Frame, float]:
    """Also the share of the frame that flow does not explain."""
    (_, earlier), (picture, pixels) = pair
    grey, before = (cv2.cvtColor(one, cv2.COLOR_RGB2GRAY) for one in (pixels, earlier))
    flow: Any = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)  # its types refuse the usual None
    here = coordinates(grey.shape)
    back, forth = here + flow.calc(grey, before, None), here + flow.calc(before, grey, None)
    camera = cv2.findHomography(here[SAMPLED].reshape(-1, 2), back[SAMPLED].reshape(-1, 2), cv2.RANSAC, 1.0)[0]

    def mismatch(flow: np.ndarray) -> np.ndarray:
        return cv2.absdiff(warped(before, flow), grey).clip(max=MISMATCH)

    # Flow is made up where there is no texture, so the pixels have the last word.
    if camera is None or mismatch(cv2.perspectiveTransform(here, camera)).mean() > 0.9 * mismatch(here).mean() - 0.2:
        camera = np.eye(3)
    return picture, Frame(pixels, back, forth, camera), float((mismatch(back) == MISMATCH).mean())


def between(first: np.ndarray, last: np.ndarray, start: Frame, frames: list[Frame]) -> list[np.ndarray]:
    """The labels of a span's frames, from those of the keyframes `start` and `frames[-1]`.

    A pixel takes the label of the keyframe that shows it better, since one of the two usually has it uncovered.
    """

    def from_key(labels: np.ndarray, pixels: np.ndarray, steps: Iterable[tuple[Frame, np.ndarray]]) -> Iterator[Any]:
        there = coordinates(labels.shape)
        for count, (frame, flow) in enumerate(steps, start=1):
            there = warped(there, flow)
            yield warped(labels, there, cv2.INTER_NEAREST), _cost(frame.pixels, warped(pixels, there), count)

    earlier = from_key(first, start.pixels, ((frame, frame.back) for frame in frames[:-1]))
    later = [*from_key(last, frames[-1].pixels, ((frame, after.forth) for after, frame in pairwise(frames[::-1])))]
    old, new, found = windows(first), windows(last), []
    shifts = {name: np.subtract(new[name], old[name]).reshape(2, 2).mean(axis=0) for name in old.keys() & new.keys()}
    for step, ((one, cost), (other, other_cost)) in enumerate(zip(earlier, later[::-1], strict=True), start=1):
        labels, cost, done = np.where(cost <= other_cost, one, other), np.minimum(cost, other_cost), step / len(frames)
        keys = (first, start, old, done), (last, frames[-1], new, done - 1)
        # Flow loses what is small, fast or plain, so each object is also tried on a straight path.
        for (known, key, boxes, share), (name, shift) in product(keys, shifts.items()):
            source, target = _overlap(boxes[name], np.rint(share * shift).astype(int), labels.shape)
            if labels[target].size:
                own = _cost(frames[step - 1].pixels[target], key.pixels[source], len(frames))
                is_better = (known[source] == name) & (own < cost[target])
                labels[target][is_better], cost[target][is_better] = name, own[is_better]
        found.append(labels)
    return [*found, last]


def _cost(pixels: np.ndarray, others: np.ndarray, steps: int) -> np.ndarray:
    return cv2.blur(difference(pixels, others).astype(np.float32), (5, 5)) + STALE * steps


def _overlap(box: tuple[int, ...], shift: np.ndarray, size: tuple[int, ...]) -> tuple[Any, ...]:
    """The part of a box that stays in the frame when it is shifted, and where that lands."""
    landed = (np.reshape(box, (2, 2)) + shift).clip(0, size[::-1])
    return tuple(np.s_[top:bottom, left:right] for (left, top), (right, bottom) in (landed - shift, landed))
