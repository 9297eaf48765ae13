"""The list of readers. A new format is one file in this folder, and an entry here."""

from typing import Protocol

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
from compogen.data.importers.listing import Listing
from compogen.data.importers.request import Request
from compogen.data.io.parquet import ParquetRows
from compogen.data.video.recording import Source
from compogen.support.errors import CompogenError


class Reader(Protocol):
    KIND: str  # images or videos

    def claims(self, request: Request) -> bool:
        """Whether the path is this reader's own."""

    def read(self, request: Request) -> Listing | ParquetRows | Source: ...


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
# A folder may mix kinds of file that hold whole videos, so their readers also say which single files they own.
VIDEO_FILES = {reader.FILES: reader.owns for reader in (cswm, movi, video_files)}


def find_reader(request: Request) -> Reader | None:
    if request.format is not None:
        if not READERS[request.format].claims(request):
            raise CompogenError(
                f"{request.path} lacks the files of the format {request.format}. Give the folder that holds both the "
                "pictures and their annotations, or leave out --format."
            )
        return READERS[request.format]
    suitable = (reader for reader in READERS.values() if request.kind in (None, reader.KIND))
    return next((reader for reader in suitable if reader.claims(request)), None)
