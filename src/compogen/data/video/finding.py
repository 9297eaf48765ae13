"""Sorts what a user gives into videos and still images."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Literal

from compogen.data.importers.formats.folders import MASK_FOLDERS
from compogen.data.importers.listing import say_left_out
from compogen.data.io.images import list_images, natural_key, say_unread_images, walk_files
from compogen.data.io.mask_folder import is_mask_folder
from compogen.data.io.pictures import Picture, as_image, each, image_files, listed
from compogen.data.video.streams import Video, is_frame_folder, is_gif, is_video_file, open_video, video_of
from compogen.support.errors import CompogenError, counted, unknown_name
from compogen.support.progress import say

Kind = Literal["images", "videos"]
KINDS = "images", "videos"


def videos_and_pictures(inputs: Picture | Iterable[Picture], kind: Kind | None = None) -> list[Video | Picture]:
    """In the order given. As `videos`, each folder of images is one video, and so are all loose images together."""
    if kind not in (None, *KINDS):
        raise unknown_name("kind", str(kind), KINDS)
    found: list[Video | Picture] = []
    for given in each(inputs):
        path = Path(given) if isinstance(given, str | os.PathLike) else None
        if path is not None and path.is_dir() and kind != "images":
            found += _in_folder(path, kind)
        elif path is not None and is_video_file(path) and not (kind == "images" and is_gif(path)):
            if kind == "images":
                raise CompogenError(f"{path} is a video, and not an image. Leave out --kind images.")
            found.append(open_video(path))
        else:
            found += listed(given) if path is not None else [given]
    loose = [one for one in found if not isinstance(one, Video)]
    if kind == "videos" and loose:
        return [*(one for one in found if isinstance(one, Video)), _of_pictures(loose)]
    return found


def _in_folder(top: Path, kind: Kind | None) -> list[Video | Picture]:
    files = sorted(walk_files(top), key=natural_key)
    folders = dict.fromkeys(file.parent for file in files)
    written = [folder for folder in folders if folder != top and is_mask_folder(folder)]
    movies = [file for file in files if is_video_file(file) and not any(map(file.is_relative_to, written))]
    clips, masks = [], []
    for folder in folders:
        if any(map(folder.is_relative_to, written)) or set(list_images(folder)) <= set(movies):
            continue
        if MASK_FOLDERS & {part.lower() for part in folder.relative_to(top).parts}:
            masks.append(folder)
        elif kind == "videos" or is_frame_folder(folder):
            clips.append(folder)
    if not clips and not movies:
        return list(image_files([top]))
    say_unread_images(files)
    if clips and kind is None:
        say(f"Took {counted(len(clips), 'folder')}, such as {clips[0]}, for video. If not, give --kind images.")
    say_left_out(masks, "of masks", "folder")
    stills = [
        file
        for file in list_images(top, recursive=True)
        if file not in movies and file.parent not in clips + masks and not any(map(file.is_relative_to, written))
    ]
    return [*map(open_video, movies + clips), *(image_files(stills) if stills else [])]


def _of_pictures(frames: Sequence[Picture]) -> Video:
    files = [frame for frame in frames if isinstance(frame, Path)]
    return video_of(lambda: map(as_image, frames), len(frames), files if len(files) == len(frames) else ())
