"""Reads the HDF5 replay buffers of C-SWM (Kipf et al. 2019): a numbered group of transitions for each episode."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from compogen.data.importers.request import ImportRequest
from compogen.data.video.recording import Recording, VideoFrame, VideoSet
from compogen.support.errors import CompogenError, require

KIND, FILES = "videos", "C-SWM files"
VALUES_PER_READ = 2_000_000
MOST_VALUES_PER_FRAME = 30_000_000
MOST_STEPS = 10_000_000
GRID_FRAME, GRID_OBJECTS, GRID_MOVES = (3, 50, 50), 5, 4
LAYOUT = "A C-SWM file has groups 0, 1, ..., each with obs and next_obs [T, 3 or 6, H, W] and action [T]."


@contextmanager
def _open(path: Path) -> Iterator[Any]:
    h5py = require("h5py", "formats", f"Reading {path}")
    try:
        with h5py.File(path, "r", locking=False) as file:
            yield file
    except (OSError, KeyError, RuntimeError, ValueError) as error:
        raise CompogenError(
            f"{path} is truncated, corrupt or not HDF5 ({error}). Copy or generate it again."
        ) from error


def _check(group: Any, origin: str) -> tuple[tuple[int, ...], np.ndarray]:
    """The shape of a frame, and the actions."""
    for name in "obs", "next_obs", "action":
        if not hasattr(group, "keys") or name not in group or getattr(group[name], "ndim", 0) == 0:
            raise CompogenError(f"{origin} has no array {name!r}. {LAYOUT}")
        if group[name].dtype.kind not in "iuf":
            raise CompogenError(f"{origin}: {name} does not hold numbers. {LAYOUT}")
    shape, following, actions = group["obs"].shape, group["next_obs"].shape, group["action"]
    if len(shape) != 4 or shape[1] not in (3, 6) or 0 in shape or following != shape:
        raise CompogenError(f"{origin} has obs of shape {shape} and next_obs of shape {following}. {LAYOUT}")
    if shape[1] * shape[2] * shape[3] > MOST_VALUES_PER_FRAME or shape[0] > MOST_STEPS:
        raise CompogenError(
            f"{origin} has obs of shape {shape}. The limits are {MOST_STEPS:,} steps and "
            f"{MOST_VALUES_PER_FRAME:,} values a frame. Save shorter or smaller episodes."
        )
    if actions.shape != shape[:1]:
        raise CompogenError(f"{origin} has {shape[0]} steps but actions of shape {actions.shape}. {LAYOUT}")
    values = actions[:]
    if not ((values >= 0) & (values < 2**31) & (values == np.round(values))).all():
        raise CompogenError(f"{origin} has actions that are not whole numbers from 0 up. Number the actions so.")
    return shape[1:], values.astype(np.int64)


def _to_frames(block: np.ndarray, origin: str) -> Iterator[VideoFrame]:
    if block.dtype != np.uint8:
        if not -0.002 <= block.min() <= block.max() <= 1.002:  # within half a grey level; NaN fails too
            raise CompogenError(f"{origin} has pixels from {block.min()} to {block.max()}. Scale them to [0, 1].")
        block = np.rint(block * 255.0).clip(0, 255).astype(np.uint8)
    return map(VideoFrame.of, block.transpose(0, 2, 3, 1))


def _frames(path: Path, key: str) -> Iterator[VideoFrame]:
    origin = f"{path} (episode {key})"
    with _open(path) as file:
        observed, following = file[key]["obs"], file[key]["next_obs"]
        steps = max(1, VALUES_PER_READ * len(observed) // observed.size)
        for start in range(0, len(observed), steps):
            block = observed[start : start + steps + 1]
            yield from _to_frames(block[:steps], origin)
            if not np.array_equal(block[1:], following[start : start + len(block) - 1], equal_nan=True):
                raise CompogenError(
                    f"{origin} is not one unbroken episode: next_obs differs from the obs of the step after. "
                    "Save each episode in order, in a group of its own."
                )
        yield from _to_frames(following[-1:], origin)


def owns(file: Path) -> bool:
    return file.suffix.lower() in (".h5", ".hdf5")


def claims(request: ImportRequest) -> bool:
    return request.holds(FILES)


def read(request: ImportRequest) -> VideoSet:
    recordings, shapes, largest = [], set(), 0
    for path in request.survey.only(FILES):
        with _open(path) as file:
            keys = [key for key in file if isinstance(key, str) and key.isascii() and key.isdigit()]
            if not keys:
                raise CompogenError(f"{path} has no numbered groups. {LAYOUT}")
            for key in sorted(keys, key=int):
                shape, actions = _check(file[key], f"{path} (episode {key})")
                shapes.add(shape)
                largest = max(largest, int(actions.max()))
                recordings.append(Recording(path, partial(_frames, path, key), int(key), actions))
    properties: dict[str, Any] = {"markov": True, "horizon": 10}
    if largest == 0:  # the 3-body files fill in zeros that mean nothing
        recordings = [replace(recording, actions=None) for recording in recordings]
    elif shapes == {GRID_FRAME} and largest // GRID_MOVES == GRID_OBJECTS - 1:
        properties["actions_per_object"] = GRID_MOVES
    return VideoSet("cswm", recordings, properties)
