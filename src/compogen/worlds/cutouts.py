"""Scenes from a user's own cut-outs and background photographs."""

import unicodedata
from collections.abc import Hashable
from pathlib import Path
from typing import TypeVar

from PIL import Image

from compogen.data.io.images import list_images, open_image, read_image, say_unread_images, walk_files
from compogen.data.io.pixels import to_rgb
from compogen.data.store.dataset import Dataset
from compogen.support.arguments import plain_arguments
from compogen.support.errors import CompogenError
from compogen.support.files import PathLike, refuse_existing
from compogen.worlds.layouts import choose_layout
from compogen.worlds.scenes import DEFAULT_SIZE, build_scenes

Key = TypeVar("Key", bound=Hashable)


@plain_arguments
def compose(
    objects: PathLike,
    backgrounds: PathLike,
    out: PathLike,
    *,
    layout: str = "anchored",
    size: int = DEFAULT_SIZE,
    seed: int = 0,
    resolution: int | None = None,
    by: str = "background",
) -> Dataset:
    """Make scenes from your cut-outs and backgrounds, with masks, labels and a ready split.

    Args:
        objects: A folder of cut-outs with transparency. `cat.png` is the class cat, and `cat/striped.png` a texture.
        backgrounds: A folder with one photograph for each background.
        out: The new dataset folder.
        layout: `anchored` for up to two objects in set places, or `free` for up to four anywhere.
        size: Images in all.
        seed: Draws the scenes and the held-out combinations.
        resolution: The side of an image in pixels, up to 224. The default is 32, or 64 in the free layout.
        by: What objects are held out with: `background`, `texture` or `object`.

    Example:
        >>> data = compogen.worlds.compose("cutouts", "backgrounds", "data/mine", layout="free")
    """
    chosen = choose_layout(layout, resolution)
    refuse_existing(Path(out))
    cutouts = _name_cutouts(Path(objects))
    photographs = _unique([(_name(path.stem), path) for path in _images_in(Path(backgrounds), recursive=False)])
    return build_scenes(
        {key: chosen.sprite(_read_cutout(path)) for key, path in cutouts.items()},
        {name: chosen.shrink(read_image(path)) for name, path in photographs.items()},
        chosen,
        out,
        size=size,
        seed=seed,
        by=by,
        provenance={"source": "compose", "objects": Path(objects).name, "backgrounds": Path(backgrounds).name},
    )


def _images_in(folder: Path, recursive: bool) -> list[Path]:
    say_unread_images(walk_files(Path(folder)))
    if not (paths := list_images(folder, recursive)):
        raise CompogenError(f"{folder} holds no images. Give a folder with one image file for each class.")
    return paths


def _name(text: str) -> str:
    return unicodedata.normalize("NFC", text)  # macOS stores accents apart from their letters


def _name_cutouts(folder: Path) -> dict[tuple[str, str | None], Path]:
    paths = _images_in(folder, recursive=True)
    plain = "plain" if any(path.parent != folder for path in paths) else None
    named: list[tuple[tuple[str, str | None], Path]] = []
    for path in paths:
        if path.parent == folder:
            named.append(((_name(path.stem), plain), path))
        elif path.parent.parent == folder:
            named.append(((_name(path.parent.name), _name(path.stem)), path))
        else:
            raise CompogenError(f"{path} lies too deep. Name a cut-out CLASS.png, or CLASS/TEXTURE.png.")
    return _unique(named)


def _unique(named: list[tuple[Key, Path]]) -> dict[Key, Path]:
    paths: dict[Key, Path] = {}
    for key, path in named:
        if paths.setdefault(key, path) != path:
            raise CompogenError(f"{paths[key]} and {path} name the same thing. Rename or remove one of them.")
    return paths


def _read_cutout(path: Path) -> Image.Image:
    cutout = open_image(path).convert("RGBA")
    colours = to_rgb(cutout.convert("RGB"))  # by its colour profile
    cutout = Image.merge("RGBA", (*colours.split(), cutout.getchannel("A")))
    levels = cutout.getchannel("A").histogram()
    if not any(levels[:128]):
        raise CompogenError(
            f"{path} has no transparent pixels, so the object's outline is unknown. "
            "Erase its background, and save it as PNG or WebP."
        )
    if not any(levels[128:]):
        raise CompogenError(f"{path} is transparent all over. Save it again with an opaque object, or remove it.")
    return cutout
