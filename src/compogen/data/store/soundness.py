"""Checks that a stored dataset has the types, shapes and indices of its format, without reading its pixels."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, PositiveFloat, PositiveInt, ValidationError

from compogen.data.io.images import MOST_PIXELS
from compogen.support.errors import CompogenError

# Name: (the kinds of number it may hold, its possible counts of axes, the array that it has a row for each row of).
LAYOUTS = {
    "frames": ("u", (4,), "frames"),
    "offsets": ("i", (1,), "offsets"),
    "masks": ("u", (3,), "frames"),
    "actions": ("if", (1, 2), "frames"),
    "states": ("f", (3,), "frames"),
    "objects": ("i", (2,), "objects"),
    "textures": ("i", (2,), "objects"),
    "background": ("i", (1,), "objects"),
    "pair_before": ("u", (4,), "pair_before"),
    "pair_after": ("u", (4,), "pair_before"),
    "pair_objects": ("i", (1,), "pair_before"),
    "pair_actions": ("i", (1,), "pair_before"),
    "ignored": ("b", (3,), "frames"),
    "photo_bytes": ("u", (1,), "photo_bytes"),
    "photo_offsets": ("i", (1,), "photo_offsets"),
    "photo_sizes": ("i", (2,), "frames"),
    "annotation_bytes": ("u", (1,), "annotation_bytes"),
    "annotation_offsets": ("i", (1,), "photo_offsets"),
    "annotation_counts": ("i", (1,), "photo_sizes"),
}


def damaged(folder: Path, cause: object) -> CompogenError:
    return CompogenError(f"{folder} is damaged: {cause}. Restore it, or make it again.")


class _Strict(BaseModel):
    model_config = ConfigDict(strict=True)


class _Properties(_Strict):
    markov: bool = False
    horizon: PositiveInt = 1
    object_count: NonNegativeInt = 0
    track_count: NonNegativeInt = 0
    frame_rate: PositiveFloat = 1
    action_count: NonNegativeInt = 0
    actions_per_object: NonNegativeInt = 0
    object_names: list[str] = []
    change_names: list[str] = []
    annotated_classes: list[str] = []
    grey_levels: list[float] = Field([0, 1], min_length=2, max_length=2)
    protocol: Literal["whole", "spot"] = "whole"  # only a release wrote it


class Manifest(_Strict):
    content_hash: str
    provenance: dict[str, Any]
    properties: _Properties
    arrays: dict[str, list[int]]
    names: dict[str, list[str]]


class _Rule(_Strict):
    axes: list[str] | None = None
    has_test: bool = False
    has_val: bool = False
    rare_is_ood: bool = False


class _Splits(_Strict):
    rule: _Rule
    splits: dict[str, list[NonNegativeInt]]


def check_fields(model: type[BaseModel], content: object, file: str) -> None:
    try:
        model.model_validate(content)
    except ValidationError as error:
        problem = error.errors()[0]
        raise ValueError(f"{file} has a bad {'.'.join(map(str, problem['loc'])) or 'layout'}") from None


def check_splits(stored: Any, episodes: int, file: str) -> None:
    check_fields(_Splits, stored, file)
    if any(max(part, default=0) >= episodes for part in stored["splits"].values()):
        raise ValueError(f"{file} names an episode that does not exist")


def check_arrays(arrays: Mapping[str, np.ndarray], names: Mapping[str, list[str]]) -> None:
    for name in LAYOUTS.keys() & arrays.keys():
        array, (kinds, axes, leader) = arrays[name], LAYOUTS[name]
        if array.dtype.kind not in kinds or (kinds == "u" and array.dtype != np.uint8) or array.ndim not in axes:
            raise ValueError(f"{name}.npy holds {array.dtype}{list(array.shape)}")
        if array.shape[:1] != arrays[leader].shape[:1]:
            raise ValueError(f"{name}.npy and {leader}.npy differ in length")
    frames, offsets = arrays["frames"], arrays["offsets"]
    if not frames.size or frames.shape[3] % 3:
        raise ValueError(f"frames.npy has the shape {list(frames.shape)}")
    if len(offsets) < 2 or offsets[0] or offsets[-1] != len(frames) or (np.diff(offsets) < 1).any():
        raise ValueError("offsets.npy does not divide the frames into episodes")
    for name in {"masks", "ignored", "pair_before", "pair_after"} & arrays.keys():
        if arrays[name].shape[1:] != frames.shape[1 : arrays[name].ndim]:
            raise ValueError(f"{name}.npy and frames.npy differ in resolution")
    if "objects" in arrays:
        if len(arrays["objects"]) != len(offsets) - 1 or arrays["textures"].shape != arrays["objects"].shape:
            raise ValueError("the labels do not match the episodes")
        for name, kind in {"objects": "objects", "textures": "textures", "background": "backgrounds"}.items():
            if ((arrays[name] < -1) | (arrays[name] >= len(names[kind]))).any():
                raise ValueError(f"{name}.npy has a class that manifest.json does not name")
    for name in ("photo", "annotation"):
        if any(key.startswith(f"{name}_") for key in arrays):
            _check_records(name, arrays)


def _check_records(name: str, arrays: Mapping[str, np.ndarray]) -> None:
    content, offsets, sizes = arrays[f"{name}_bytes"], arrays[f"{name}_offsets"], arrays["photo_sizes"]
    if len(offsets) != len(sizes) + 1 or offsets[0] or offsets[-1] != len(content) or (np.diff(offsets) < 1).any():
        raise ValueError(f"{name}_offsets.npy does not divide {name}_bytes.npy into one part for each image")
    if sizes.shape[1] != 2 or (sizes < 1).any() or (sizes.prod(axis=1, dtype=float) > MOST_PIXELS).any():
        raise ValueError("photo_sizes.npy does not hold heights and widths")
