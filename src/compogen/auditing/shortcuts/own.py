"""A user's own kinds of shortcut."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from PIL import Image

from compogen.auditing.shortcuts.interface import Candidate, Edit, Pictures
from compogen.auditing.shortcuts.survey import Survey
from compogen.support.errors import CompogenError
from compogen.support.registry import SHORTCUTS, Factory, running


def register_shortcut(name: str) -> Callable[[Factory], Factory]:
    """Add a kind of shortcut of your own, which every audit then tests and every repair mends.

    Decorate a function of an RGB PIL image, the name of its class and a numpy `Generator`. It returns the image with
    the suspected cue moved away from that class, or `(edited, control)`, or None to leave the image out. The control is
    changed as much without touching the cue. Several threads may call the function at once.

    Args:
        name: With a prefix of your own and a dot.

    Example:
        >>> @compogen.register_shortcut("my.facing")
        ... def facing(image, label, rng):
        ...     return ImageOps.mirror(image)
    """
    return SHORTCUTS.adding(name)


@dataclass(frozen=True, kw_only=True)
class OwnShortcut(Candidate):
    change: Callable[..., object]
    names: tuple[str, ...]
    is_random: ClassVar[bool] = True

    def edit(self, index: int, label: int, pictures: Pictures, rng: np.random.Generator) -> Edit | None:
        image = pictures(index).copy()
        with running(f"The shortcut {self.kind!r} failed to edit an image"):
            made = self.change(image, self.names[label], rng)
        images = made if isinstance(made, tuple) else (made,)
        if made is None:
            return None
        if len(images) not in (1, 2) or not all(isinstance(one, Image.Image) for one in images):
            raise CompogenError(f"The shortcut {self.kind!r} must return a PIL image, a pair of them, or None.")
        return Edit(*(one.convert("RGB") for one in images))

    def at_random(self, index: int, label: int, image: Image.Image, rng: np.random.Generator) -> Image.Image:
        edit = self.edit(index, label, lambda _: image, rng) if rng.random() < 0.5 else None
        return edit.image if edit and edit.image else image


def find(survey: Survey) -> list[Candidate]:
    names = survey.cutter.dataset.labels.object_names if survey.cutter.dataset.labels else ()
    return [
        OwnShortcut(kind=name, pattern=f"a cue that {name} changes", change=change, names=names)
        for name, change in SHORTCUTS.items()
    ]
