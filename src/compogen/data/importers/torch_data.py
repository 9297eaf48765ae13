"""Lists the (image, label) pairs of torch datasets, so that they are stored as a folder's images are."""

import io
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from PIL import Image

from compogen.data.importers.listing import SPLIT_WORDS, Listing
from compogen.data.io.images import natural_key, upright_rgb
from compogen.data.io.pixels import as_pixels
from compogen.data.store.dataset import ABSENT, Labels
from compogen.support.errors import CompogenError, blaming, unknown_name
from compogen.support.files import needing_room
from compogen.support.progress import progress

FORMS = "Give a folder, a table, a torch Dataset of (image, label), or a dictionary of train, val and test Datasets."


def list_pairs(data: Any, scratch: Path) -> Listing:
    """Of one dataset, or of one for each split. Each item is read once, and waits in `scratch` as a PNG."""
    is_split = isinstance(data, Mapping)
    parts = dict(data) if is_split else {"data": data}
    for key, part in parts.items():
        if is_split and key not in SPLIT_WORDS:
            raise unknown_name("split", str(key), ("train", "val", "test"))
        if isinstance(part, str) or not (hasattr(part, "__len__") and hasattr(part, "__getitem__")):
            raise CompogenError(f"{key} is a {type(part).__name__}, whose images cannot be read by index. {FORMS}")
    places = [(key, index) for key, part in parts.items() for index in range(len(part))]
    if not places:
        raise CompogenError(f"The data holds no images. {FORMS}")
    images, classes, embedded = [], [], {}
    with progress("Reading images", len(places)) as advance, needing_room(scratch):
        for row, (key, index) in enumerate(places):
            with blaming(f"{key}[{index}]"):
                image, name = _pair(parts[key], index)
            image.save(waiting := scratch / f"{row}.png", compress_level=0)
            images.append(Path(_file(parts[key], index) or f"{key}[{index}]"))
            embedded[images[-1]] = partial(_content, waiting)
            classes.append(name)
            advance(1)
    labels = _labels(classes, [name for part in parts.values() for name in _classes(part)])
    splits = [SPLIT_WORDS[key] for key, _ in places] if is_split else None
    where = ["{}[{}]".format(*place) for place in places].__getitem__
    return Listing(Path(), images, where, labels, splits=splits, split_by="lists", embedded=embedded)


def _content(file: Path) -> BinaryIO:
    return io.BytesIO(file.read_bytes())


def _pair(data: Any, index: int) -> tuple[Image.Image, str]:
    try:
        item = data[index]
    except Exception as error:  # the user's code may raise anything
        raise CompogenError(f"Reading it failed with {error!r}.") from error
    if not isinstance(item, list | tuple) or len(item) < 2:
        raise CompogenError(f"It is a {type(item).__name__}, and not (image, label). {FORMS}")
    image, label = item[:2]
    label = label.item() if hasattr(label, "item") and np.prod(label.shape) == 1 else label
    if not isinstance(label, str):
        names = _classes(data)
        if not isinstance(label, int | float) or not 0 <= label < (len(names) or np.inf) or label % 1:
            allowed = f"its number from 0 to {len(names) - 1}" if names else "its number"
            raise CompogenError(f"Its label is {label!r}. Give one class for each image: its name, or {allowed}.")
        label = names[int(label)] if names else int(label)
    return upright_rgb(image if isinstance(image, Image.Image) else Image.fromarray(as_pixels(image))), str(label)


def _is_subset(data: Any) -> bool:
    """As `random_split` makes."""
    return hasattr(data, "indices") and hasattr(data, "dataset")


def _classes(data: Any) -> Sequence[Any]:
    if _is_subset(data):
        return _classes(data.dataset)
    names = getattr(data, "classes", None)
    return () if names is None else list(names)


def _file(data: Any, index: int) -> str | Path | None:
    """Where torchvision's datasets keep it."""
    if _is_subset(data):
        return _file(data.dataset, int(data.indices[index]))
    listed = getattr(data, "samples", getattr(data, "imgs", None))
    entry = listed[index] if isinstance(listed, Sequence) and len(listed) == len(data) else None
    file = entry[0] if isinstance(entry, list | tuple) else entry
    return file if isinstance(file, str | Path) else None


def _labels(classes: Sequence[str], declared: Sequence[Any]) -> Labels:
    """The `declared` order is kept, since a model's outputs follow it."""
    shown = set(classes)
    names = [name for name in dict.fromkeys([*map(str, declared), *sorted(shown, key=natural_key)]) if name in shown]
    numbers = {name: number for number, name in enumerate(names)}
    objects = np.array([[numbers[name]] for name in classes])
    return Labels(objects, np.full_like(objects, ABSENT), np.full(len(objects), ABSENT), tuple(names), (), ())
