"""Reads folders of frames, one folder a video, among them the layouts in which STEVE and SlotDiffusion keep MOVi."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import pairwise
from pathlib import Path

from compogen.data.importers.listing import say_left_out
from compogen.data.importers.request import ImportRequest
from compogen.data.io.images import open_image
from compogen.data.video.recording import Recording, VideoFrame, VideoSet, index_mask
from compogen.data.video.sequences import NUMBER, frame_numbers, frames_and_masks, look_like_videos
from compogen.data.video.streams import MOVIE_SUFFIXES, read_frames
from compogen.support.errors import CompogenError
from compogen.support.progress import say

KIND = "videos"


def _frames(folder: Path, frames: Sequence[str], masks: Sequence[str | None] | None) -> Iterator[VideoFrame]:
    for index, image in enumerate(read_frames([folder / name for name in frames])):
        file, mask = folder / frames[index], None
        if masks is not None:
            mask_path = folder / str(masks[index])
            mask = index_mask(open_image(mask_path), str(mask_path))
            if mask.size != image.size:
                raise CompogenError(f"{mask_path} is {mask.size} and its frame is {image.size}. Give them one size.")
        yield VideoFrame((image,), mask, file=file)


def _check_order(folder: Path, frames: Sequence[str]) -> str | None:
    """Refuse two kinds of image in one folder. Returns the frame after which one is missing, if any."""
    numbers = frame_numbers([Path(name).stem for name in frames])
    seen: dict[tuple[int, ...], str] = {}
    for name in frames:
        key = tuple(map(int, NUMBER.findall(Path(name).stem)))
        if key and seen.setdefault(key, name) != name:
            raise CompogenError(
                f"{folder} has {seen[key]} and {name} for one moment. Keep one image for each frame in the folder."
            )
    steps = [later - earlier for earlier, later in pairwise(numbers or [])]
    return next((frames[at] for at, step in enumerate(steps) if step > 1), None) if 1 in steps else None


def claims(request: ImportRequest) -> bool:
    found = request.survey
    is_alone = not found.videos and request.path not in found.stills
    return request.kind == KIND or (is_alone and look_like_videos(found.stills))


def read(request: ImportRequest) -> VideoSet:
    if request.kind is None:
        say("The folders seem to hold frames of videos. If they are classes of still images, add --kind images.")
    return read_folders(request, request.survey.stills, "frame folders")


def read_folders(request: ImportRequest, folders: Mapping[Path, Sequence[str]], layout: str) -> VideoSet:
    videos = {folder: parts for folder, names in folders.items() if (parts := frames_and_masks(names))[0]}
    if not videos:
        raise CompogenError(
            f"{request.path} holds no video. Give C-SWM files (.h5), MOVi shards (.tfrecord), "
            f"video files (.gif, {', '.join(sorted(MOVIE_SUFFIXES))}) or folders of frames."
        )
    others = (folder for folder in request.survey.stills if folder not in videos)
    say_left_out([folder / name for folder in others for name in request.survey.stills[folder]], "outside the videos")
    gaps = [folder / name for folder, (frames, _) in videos.items() if (name := _check_order(folder, frames))]
    if gaps:
        say(f"The numbering of frames skips in {len(gaps)} of the videos, first after {gaps[0]}.")
    unmasked = next(
        (folder / frames[masks.index(None)] for folder, (frames, masks) in videos.items() if None in masks), None
    )
    if unmasked and any(any(masks) for _, masks in videos.values()):
        say(f"Masks are left out, because not every frame has one: {unmasked} has none.")
    recordings = [
        Recording(folder, partial(_frames, folder, frames, None if unmasked else masks), length=len(frames))
        for folder, (frames, masks) in videos.items()
    ]
    return VideoSet(layout, recordings, keeps_photos=None, keeps_videos_whole=False)
