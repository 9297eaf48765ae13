"""`compogen data ...`: make, import, split and look at datasets."""

from pathlib import Path
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from compogen.data import Dataset

By = Literal["background", "texture", "object"]


def _print_written(dataset: "Dataset") -> None:
    height, width = dataset.resolution
    splits = ", ".join(f"{len(part):,} {name}" for name, part in dataset.splits.items() if len(part))
    unit = "episodes" if dataset.is_video else "images"
    print(f"{dataset.path}: {len(dataset):,} {unit} of {width} x {height} ({splits})")


def make(
    world: str,
    /,
    out: Path,
    size: int | None = None,
    seed: int = 0,
    resolution: int | None = None,
    by: By = "background",
) -> None:
    """Generate a built-in world, with a ready split.

    Args:
        world: The world's name, such as creatures.
        out: The new dataset folder.
        size: Images or episodes in all. The default for creatures is 12,000.
        seed: Draws the scenes and the held-out combinations.
        resolution: The side of an image in pixels. The default for creatures is 32.
        by: For scenes, what objects are held out with.
    """
    from compogen import worlds

    _print_written(worlds.make(world, out, size=size, seed=seed, resolution=resolution, by=by))


def compose(
    objects: Path,
    backgrounds: Path,
    out: Path,
    layout: Literal["anchored"] = "anchored",
    size: int = 12_000,
    seed: int = 0,
    resolution: int = 32,
    by: By = "background",
) -> None:
    """Make scenes from your cut-outs and backgrounds, with a ready split.

    Args:
        objects: A folder of cut-outs with transparency: CLASS.png, or CLASS/TEXTURE.png.
        backgrounds: A folder with one photograph for each background.
        out: The new dataset folder.
        layout: Where objects stand. Anchored is side by side, or one above the other.
        size: Images in all.
        seed: Draws the scenes and the held-out combinations.
        resolution: The side of an image in pixels, up to 224.
        by: What objects are held out with.
    """
    from compogen import worlds

    _print_written(worlds.compose(objects, backgrounds, out, layout, size, seed, resolution, by))
