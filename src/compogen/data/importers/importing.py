"""The way in for a user's files: finds their reader, and stores what it reads."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, Protocol

from compogen.data.importers.formats import (
    clevr,
    coco,
    cswm,
    davis,
    folders,
    frame_folders,
    hub,
    kubric,
    labelme,
    movi,
    pets,
    pug,
    table,
    video_files,
    voc,
    wilds,
    yolo,
)
from compogen.data.importers.formats.pug import ParquetRows, store_parquet
from compogen.data.importers.image_import import check_resolution, store_listing
from compogen.data.importers.label_table import Columns
from compogen.data.importers.listing import Listing
from compogen.data.importers.request import ImportRequest
from compogen.data.io.images import SUFFIXES, say_unread_images
from compogen.data.store.dataset import Dataset
from compogen.data.video.importer import check_video_options, store_videos
from compogen.data.video.recording import VideoSet
from compogen.support.errors import CompogenError, plain_arguments, unknown_name
from compogen.support.files import PathLike, refuse_existing

STORES: dict[type, Any] = {Listing: store_listing, ParquetRows: store_parquet, VideoSet: store_videos}


class Reader(Protocol):
    KIND: str  # images or videos

    def claims(self, request: ImportRequest) -> bool:
        """Whether the path is this reader's own."""

    def read(self, request: ImportRequest) -> Listing | ParquetRows | VideoSet: ...


# A new format is one file in `formats`, and an entry here.
# The first to claim a path reads it, so a particular layout stands before a general one.
READERS: dict[str, Reader] = {
    "pug": pug,
    "wilds": wilds,
    "table": table,
    "clevr": clevr,
    "coco": coco,
    "pets": pets,
    "davis": davis,
    "youtube-vos": davis,
    "kubric": kubric,
    "voc": voc,
    "voc-boxes": voc,
    "yolo": yolo,
    "labelme": labelme,
    "cswm": cswm,
    "movi": movi,
    "video-files": video_files,
    "hub": hub,
    "frame-folders": frame_folders,
    "folders": folders,
}
WITH_COLUMNS = pug, wilds, table, clevr, hub  # the readers that take --objects, --textures and --background
# A folder may mix kinds of file that hold whole videos, so their readers also say which single files they own.
VIDEO_FILES = {reader.FILES: reader.owns for reader in (cswm, movi, video_files)}


def find_reader(request: ImportRequest) -> Reader:
    path = request.path
    if request.format is not None:
        if not READERS[request.format].claims(request):
            raise CompogenError(
                f"{path} lacks the files of the format {request.format}. Give the folder that holds both the "
                "images and their annotations, or leave out --format."
            )
        return READERS[request.format]
    for reader in READERS.values():
        if request.kind in (None, reader.KIND) and reader.claims(request):
            return reader
    if path.suffix.lower() in SUFFIXES:
        raise CompogenError(
            f"{path} is one image, and a dataset needs many. Import the folder that holds them, "
            "or find this image's objects with `compogen segment`."
        )
    raise CompogenError(
        f"{path} is neither a folder nor a table, nor a readable video. "
        "Give a folder of images, its labels.csv, or videos (.mp4, animated .gif, .h5, .tfrecord)."
    )


@plain_arguments
def import_dataset(
    path: PathLike,
    out: PathLike,
    *,
    objects: Sequence[str] | None = None,
    background: str | None = None,
    resolution: int | None = None,
    textures: Sequence[str] | None = None,
    seed: int = 0,
    kind: Literal["images", "videos"] | None = None,
    actions: PathLike | None = None,
    pairs: PathLike | None = None,
    actions_per_object: int | None = None,
    horizon: int | None = None,
    clip_length: int | None = None,
    format: str | None = None,
    skip_unreadable: bool = False,
    drawn_on: Literal["upright", "stored"] | None = None,
) -> Dataset:
    """Import a folder of images or videos, a table's images, or an annotated set such as COCO, VOC or YOLO.

    Args:
        path: A folder of images, with labels.csv, in class folders or unlabelled, or the table itself. COCO, VOC, YOLO,
            LabelMe, CLEVR, Oxford Pets, Waterbirds or PUG. Or videos: C-SWM files, MOVi shards, MP4 or GIF files, or
            folders of frames. Its layout is found from what it holds.
        out: The new dataset folder.
        objects: The table's columns that name objects, if not `object1`, `object2`, ...
        background: The column that names the background, if not `background`.
        resolution: Fit every image into a square with this side. By default, small images of one size keep it, and
            photographs are kept in their own shape.
        textures: The texture column of each object column, if not `texture1`, `texture2`, ...
        seed: Draws whatever part of the split the data does not give.
        kind: What the files are, where the guess is wrong.
        actions: For videos, a table with the columns `video` and `action`, and a row for each step.
        pairs: For videos, a table of frames that differ in one object: `before`, `after` and `object`.
        actions_per_object: Action a changes only object `a // actions_per_object`, so held-out steps give pairs.
        horizon: The steps over which predictions are scored. A shorter episode is refused.
        clip_length: Cut each video into episodes of this many frames.
        format: The layout, such as `coco`, `voc`, `yolo` or `folders`, where the guess is wrong.
        skip_unreadable: Leave out the files that cannot be read, and list them. By default they stop the import.
        drawn_on: Whether masks and boxes were drawn on a photograph after its EXIF orientation was applied, or on its
            pixels as they are stored. It is needed where both fit.

    Example:
        >>> data = compogen.data.import_dataset("photos/labels.csv", "data/photos", objects=["animal"])
    """
    path = Path(path)
    if not path.exists():
        raise CompogenError(f"{path} does not exist. Check its name.")
    refuse_existing(Path(out))
    if kind not in (None, "images", "videos"):
        raise unknown_name("kind", kind, ("images", "videos"))
    if drawn_on not in (None, "upright", "stored"):
        raise unknown_name("drawn_on", drawn_on, ("upright", "stored"))
    if format is not None:
        if format not in READERS:
            raise unknown_name("format", format, READERS)
        if kind not in (None, READERS[format].KIND):
            raise CompogenError(f"The format {format} holds {READERS[format].KIND}. Leave out --kind.")
    kinds = kind, format and READERS[format].KIND
    video_options = actions, pairs, actions_per_object, horizon, clip_length
    for_videos = "videos" in kinds or any(option is not None for option in video_options)
    for_images = "images" in kinds or bool(objects or textures or background)
    if for_videos and for_images:
        raise CompogenError(
            "Options for images (--objects, --textures, --background) and for videos (--actions, --pairs, "
            "--actions-per-object, --horizon, --clip-length) cannot be mixed. Keep those of one --kind."
        )
    kind = "videos" if for_videos else "images" if for_images else None
    columns = Columns(objects or None, textures or None, background or None)
    request = ImportRequest(
        path, Path(out), kind, columns, resolution, seed, *video_options, VIDEO_FILES, format, skip_unreadable, drawn_on
    )
    say_unread_images(request.files if path.is_dir() else [])
    reader = find_reader(request)
    if reader.KIND == "videos":
        check_video_options(request)
    check_resolution(resolution)
    if columns != Columns() and reader not in WITH_COLUMNS:
        raise CompogenError(f"{path} has no labels.csv to take those columns from. Add it, or give the table's path.")
    found = reader.read(request)
    STORES[type(found)](found, request)
    return Dataset(out)
