"""`compogen data ...`: make, import, split and look at datasets."""

import sys
from json import dumps
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from tyro.conf import UseAppendAction

if TYPE_CHECKING:
    from compogen.data import Dataset

By = Literal["background", "texture", "object"]
Layout = Literal["anchored", "free"]


def _print_written(dataset: "Dataset") -> None:
    from compogen.data.store.summary import headline

    print(headline(dataset))


def make(
    world: str,
    /,
    out: Path,
    size: int | None = None,
    seed: int = 0,
    resolution: int | None = None,
    by: By = "background",
    layout: Layout = "anchored",
) -> None:
    """Generate a built-in world, with a ready split.

    Args:
        world: Images: creatures. Videos: cubes, shapes, habitats, three-body, multi-dsprites, rigid-simple,
            rigid-varied.
        out: The new dataset folder.
        size: Images in all, or training episodes. The default is 12,000 for creatures, and 1,000 for cubes.
        seed: Draws the scenes and the held-out combinations.
        resolution: The side of an image in pixels. The default for creatures is 32, or 64 in the free layout.
        by: For scenes, what objects are held out with.
        layout: For scenes, up to two objects in set places, or up to four anywhere on a background that varies.
    """
    from compogen import worlds

    _print_written(worlds.make(world, out, size=size, seed=seed, resolution=resolution, by=by, layout=layout))


def compose(
    objects: Path,
    backgrounds: Path,
    out: Path,
    layout: Layout = "anchored",
    size: int = 12_000,
    seed: int = 0,
    resolution: int | None = None,
    by: By = "background",
) -> None:
    """Make scenes from your cut-outs and backgrounds, with a ready split.

    Args:
        objects: A folder of cut-outs with transparency: CLASS.png, or CLASS/TEXTURE.png.
        backgrounds: A folder with one photograph for each background.
        out: The new dataset folder.
        layout: Up to two objects in set places, or up to four anywhere on a background that varies.
        size: Images in all.
        seed: Draws the scenes and the held-out combinations.
        resolution: The side of an image in pixels, up to 224. The default is 32, or 64 in the free layout.
        by: What objects are held out with.
    """
    from compogen import worlds

    made = worlds.compose(objects, backgrounds, out, layout=layout, size=size, seed=seed, resolution=resolution, by=by)
    _print_written(made)


def import_(
    path: Path,
    /,
    out: Path,
    objects: tuple[str, ...] = (),
    textures: tuple[str, ...] = (),
    background: str | None = None,
    resolution: int | None = None,
    seed: int = 0,
    kind: Literal["images", "videos"] | None = None,
    actions: Path | None = None,
    pairs: Path | None = None,
    actions_per_object: int | None = None,
    horizon: int | None = None,
    clip_length: int | None = None,
    format: str | None = None,
    skip_unreadable: bool = False,
    drawn_on: Literal["upright", "stored"] | None = None,
) -> None:
    """Import your own files as a dataset.

    Args:
        path: A folder of images, with labels.csv, in class folders or unlabelled, or the table itself. COCO, VOC,
            YOLO, LabelMe, CLEVR, Oxford Pets, Waterbirds or PUG.
            Or videos: C-SWM files, MOVi shards, MP4 or GIF files, or folders of frames.
        out: The new dataset folder.
        objects: The columns that name objects, if not object1, object2, ...
        textures: The texture column of each object column, if not texture1, texture2, ...
        background: The column that names the background, if not background.
        resolution: Fit every image into a square with this side. By default, small images of one size keep it,
            and photographs are kept in their own shape.
        seed: Draws whatever part of the split the table does not give.
        kind: What the files are, where the guess is wrong.
        actions: For videos, a table with the columns video and action, and a row for each step.
        pairs: For videos, a table of frames that differ in one object, with the columns before, after and object.
        actions_per_object: Action a changes only object a // this, so held-out steps can serve as pairs.
        horizon: The steps over which predictions are scored. A shorter episode is refused.
        clip_length: Cut each video into episodes of this many frames.
        format: The layout, such as coco, voc, yolo or folders, where the guess is wrong.
        skip_unreadable: Leave out the files that cannot be read, and list them. By default they stop the import.
        drawn_on: Whether masks and boxes were drawn on a photograph after its EXIF orientation was applied, or on its
            pixels as they are stored. It is needed where both fit.
    """
    from compogen.data import import_dataset

    dataset = import_dataset(
        path,
        out,
        objects=objects,
        background=background,
        resolution=resolution,
        textures=textures,
        seed=seed,
        kind=kind,
        actions=actions,
        pairs=pairs,
        actions_per_object=actions_per_object,
        horizon=horizon,
        clip_length=clip_length,
        format=format,
        skip_unreadable=skip_unreadable,
        drawn_on=drawn_on,
    )
    _print_written(dataset)


def split(
    data: Path,
    /,
    by: By | None = None,
    hold_out: UseAppendAction[tuple[str, ...]] = (),
    hold_out_file: Path | None = None,
    seed: int = 0,
    restore: int | None = None,
    export: Path | None = None,
) -> None:
    """Hold out combinations, or export the split. The split that is replaced is kept.

    Args:
        data: The dataset folder.
        by: Hold out half of the combinations of objects with this.
        hold_out: A combination to hold out, such as object=cat,background=grass. Repeat the flag for more.
        hold_out_file: A CSV file of combinations, with columns from object, object2, texture and background.
        seed: Draws the held-out combinations, val and id.
        restore: Go back to the earlier split with this number.
        export: Write each image's labels and split to this CSV file.
    """
    from compogen.data import split as split_dataset

    _print_written(
        split_dataset(
            data, by, hold_out=hold_out, hold_out_file=hold_out_file, seed=seed, restore=restore, export=export
        )
    )


def show(data: Path, /, json: bool = False, preview: Path | None = None) -> None:
    """Print a dataset's counts, classes and coverage, and save a sheet of examples.

    Args:
        data: The dataset folder.
        json: Print one JSON object instead.
        preview: A new PNG file for the sheet, instead of preview.png in the dataset.
    """
    from compogen.data import Dataset, describe, summarise, write_preview

    dataset = Dataset(data)
    sheet = write_preview(dataset, preview)
    if json:
        print(dumps(summarise(dataset) | {"preview": str(sheet)}))
    else:
        text, encoding = f"{describe(dataset)}\n\nPreview: {sheet}", sys.stdout.encoding or "utf-8"
        print(text.encode(encoding, "replace").decode(encoding))  # class names may be in any script
