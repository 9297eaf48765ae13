"""Tells the frames of a video from other numbered images, and from their masks."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from compogen.data.io.images import natural_key, read_image
from compogen.support.errors import CompogenError

MASK = re.compile(r"_mask(_[0-9]+)?$", re.IGNORECASE)  # a mask of one object alone is numbered, and is passed over
KUBRIC = re.compile(
    r"(rgba?|segmentation|depth|normal|uv|object_coordinates|(?:forward_|backward_)?flow)_([0-9]+)", re.IGNORECASE
)
NUMBER = re.compile(r"[0-9]+")
VIDEO_WORD = re.compile(r"(?<![a-z])(?:vid(?:eo)?|clip|take|ep(?:isode)?|seq(?:uence)?|traj(?:ectory)?)(?![a-z])")
FRAME_NAME = re.compile(r"^frame|^rgba_|[0-9]_image\.|_mask(_[0-9]+)?\.")
FOLDERS_TRIED, FEWEST_TO_JUDGE = 5, 6
NEIGHBOUR_SHARE = 0.6  # of the difference between distant frames


def _moment(name: str) -> str:
    """What the names of a frame and its mask have in common."""
    return Path(name).stem.casefold().removesuffix("_image").removesuffix("_mask")


def kubric_layers(names: Sequence[str]) -> dict[str, dict[int, str]]:
    """File names by layer and frame, if these are what Kubric renders: images beside masks, depth or flow."""
    layers: dict[str, dict[int, str]] = {}
    for name in names:
        if match := KUBRIC.fullmatch(Path(name).stem):
            layers.setdefault(match[1].lower(), {})[int(match[2])] = name
    return layers if len(layers) > 1 and layers.keys() & {"rgb", "rgba"} else {}


def frames_and_masks(names: Sequence[str]) -> tuple[list[str], list[str | None]]:
    if layers := kubric_layers(names):
        times = sorted(pictures := layers.get("rgba") or layers["rgb"])
        return [pictures[time] for time in times], [layers.get("segmentation", {}).get(time) for time in times]
    frames = sorted((name for name in names if not MASK.search(Path(name).stem)), key=natural_key)
    masks = {_moment(name): name for name in names if Path(name).stem.casefold().endswith("_mask")}
    return frames, [masks.get(_moment(name)) for name in frames]


def frame_numbers(names: Sequence[str]) -> list[int] | None:
    """The last number in each name, if the names are otherwise alike."""
    if len({NUMBER.sub("#", name.casefold()) for name in names}) != 1 or not NUMBER.search(names[0]):
        return None
    return [int(NUMBER.findall(name)[-1]) for name in names]


def numbered_as_videos(folders: Mapping[Path, Sequence[str]]) -> bool:
    """Whether numbered folders each hold images that are counted from 0 or 1."""
    if frame_numbers([folder.name for folder in folders]) is None:
        return False
    longest = 0
    for names in folders.values():
        numbers = frame_numbers(frames_and_masks(names)[0])
        if not numbers or numbers[0] > 1 or numbers[-1] > 2 * len(numbers) or len(set(numbers)) < len(numbers):
            return False
        longest = max(longest, len(numbers))
    return longest > 1


def look_like_videos(folders: Mapping[Path, Sequence[str]]) -> bool:
    """Classes can be numbered as videos are. Where no name says which they are, the images do."""
    if not numbered_as_videos(folders):
        return False
    judged = [[folder / name for name in names] for folder, names in folders.items() if len(names) >= FEWEST_TO_JUDGE]
    return not judged or bool(VIDEO_WORD.search(next(iter(folders)).name.casefold())) or show_motion(judged)


def show_motion(folders: Sequence[Sequence[Path]]) -> bool:
    """Whether most of some folders hold numbered images, each much more like the next than like a distant one."""
    tried = folders[:FOLDERS_TRIED]
    return 2 * sum(map(_shows_motion, tried)) > len(tried)


def _shows_motion(files: Sequence[Path]) -> bool:
    names = [file.name for file in files]
    frames = frames_and_masks(names)[0]
    if frame_numbers(frames) is None:
        return False
    if any(FRAME_NAME.search(name.lower()) for name in names) or kubric_layers(names):
        return True
    if len(frames) < FEWEST_TO_JUDGE:
        return False
    half = len(frames) // 2
    near, far = [], []
    for start in range(0, half, max(1, half // 4)):
        try:
            pictures = [read_image(files[0].with_name(frames[start + step])) for step in (0, 1, half)]
        except CompogenError:
            continue  # whoever reads it says so
        if len({picture.size for picture in pictures}) > 1:
            return False
        first, following, distant = (np.asarray(picture.resize((8, 8)), dtype=float) for picture in pictures)
        near.append(_difference(first, following))
        far.append(_difference(first, distant))
    return sum(near) <= NEIGHBOUR_SHARE * sum(far)


def _difference(first: np.ndarray, second: np.ndarray) -> float:
    """Apart from a change of exposure."""
    change = first - second
    return float(np.abs(change - change.mean()).mean())
