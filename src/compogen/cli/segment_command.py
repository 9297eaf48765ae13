"""`compogen segment` and `compogen train-segmenter`."""

from pathlib import Path
from typing import Any, Literal

import compogen
from compogen.cli.parsing import DEVICE, SETTINGS, with_flags
from compogen.support.errors import counted


def segment(
    images: list[Path],
    /,
    out: Path,
    segmenter: str = "auto",
    slots: int | None = None,
    kind: Literal["images", "videos"] | None = None,
    cutouts: bool = False,
    coco: bool = False,
    export: tuple[Literal["coco", "coco-polygons", "yolo", "labelme"], ...] = (),
    fast: bool = False,
    backbone: str = "facebook/dinov2-with-registers-small",
    device: str = "auto",
) -> None:
    """Find the objects in any photographs or follow them through videos, with no dataset and no training.

    Args:
        images: Image or video files, or folders of them or of a video's frames, or one dataset.
        out: A new folder for a PNG of each mask, whose pixel values are slot numbers, with index.csv, overlays,
            and each video's tracks in MOT's format.
        segmenter: replay, the default; a run of `learn` or `train-segmenter`; attention, which needs no weights of
            ours; sam2, which outlines the default's objects or a dataset's boxes, and has seen masks
            drawn by people; or the name of your own, which --code registers.
        slots: The most regions in an image or a frame, background included. It uses as many as it needs,
            by default up to 33.
        kind: Whether a folder's images are photographs or a video's frames. By default, numbered images that
            follow one another are a video.
        cutouts: Also write each object as a PNG with transparency.
        coco: Also write the masks as coco.json, which names the images where they are.
        export: Also write a whole dataset in each of these formats, with copies of the images.
        fast: Look at fewer patches of a photograph, or fewer frames of a video, and in lower precision where this
            processor is faster so. Masks are coarser.
        backbone: A DINOv2, as a Hub name or a folder.
        device: auto, cpu, cuda or mps.
    """
    from compogen.pipeline.segmenting import Segmentation, segmentations
    from compogen.support.processes import from_each, together

    counts, videos = [], []
    for found in segmentations(images, out, slots, cutouts, coco, backbone, device, kind, fast, segmenter, export):
        if isinstance(found, Segmentation):
            counts.append(found.count)
        else:
            videos.append((found.count, found.frames, len(found.cuts)))
    with together(device):
        counts = [count for share in from_each(counts) for count in share]
    if videos:
        if still := sum(not video[0] for video in videos):
            print(f"Warning: no object was found in {counted(still, 'video')}, whose masks are all 0.")
        tracks, frames, cuts = map(sum, zip(*videos, strict=True))
        print(
            f"Followed {counted(tracks, 'object')} through {counted(frames, 'frame')} with {counted(cuts, 'cut')}. "
            f"Look at {out / '*' / 'overlay.mp4'}"
        )
    if empty := counts.count(0):
        print(f"Warning: no object was found in {counted(empty, 'image')}, whose mask is all 0.")
    if counts:
        print(f"Found {counted(sum(counts), 'object')} in {counted(len(counts), 'image')}. Look at {out / 'overlays'}")


@with_flags(DEVICE, SETTINGS)
def train_segmenter(
    images: list[Path], /, out: Path, backbone: str = "facebook/dinov2-with-registers-small", **options: Any
) -> None:
    """Train a segmenter from photographs alone, by replay. Any setting is also a flag, such as --scenes 3000.

    Args:
        images: Folders or files of photographs. Thousands are best, of which many show one clear object.
        out: A new folder for the weights. After a stop, the same command goes on.
        backbone: A DINOv2, as a Hub name or a folder.
    """
    compogen.train_segmenter(images, out, backbone=backbone, **options)
    print(f"Trained {out}. Use it with `compogen segment --segmenter {out}`.")
