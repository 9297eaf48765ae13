"""Finds the videos under a path, and picks their reader."""

from collections.abc import Collection
from pathlib import Path

from compogen.data import images
from compogen.data.video import cswm, movi, video_files
from compogen.data.video.frame_folders import look_like_videos, read_frame_folders
from compogen.data.video.recording import Source
from compogen.support.errors import CompogenError

READERS = {
    "C-SWM files": cswm.read_cswm,
    "MOVi shards": movi.read_movi,
    "video files": video_files.read_video_files,
}


def _kind(path: Path) -> str | None:
    if path.suffix.lower() in cswm.SUFFIXES:
        return "C-SWM files"
    if movi.SHARD.search(path.name):
        return "MOVi shards"
    if path.suffix.lower() in video_files.SUFFIXES or video_files.is_animated_gif(path):
        return "video files"
    return None


def _survey(path: Path) -> tuple[dict[str, list[Path]], dict[Path, list[str]]]:
    """Files of videos by kind, and the names of still images by folder."""
    files: dict[str, list[Path]] = {}
    folders: dict[Path, list[str]] = {}
    for file in images.walk_files(path):
        if kind := _kind(file):
            files.setdefault(kind, []).append(file)
        elif file.suffix.lower() in images.SUFFIXES and file != path:
            folders.setdefault(file.parent, []).append(file.name)
    return files, {folder: folders[folder] for folder in sorted(folders, key=images.natural_key)}


def holds_videos(path: Path) -> bool:
    """A guess from names alone. A few clips that lie among many still images do not make a set of videos."""
    files, folders = _survey(path)
    if files:
        return sum(map(len, files.values())) >= sum(map(len, folders.values()))
    return path not in folders and look_like_videos(folders)


def open_source(path: Path, paired: Collection[Path] = ()) -> Source:
    """`paired` holds the resolved paths of the images of pairs. A folder of those alone is not a video."""
    if not path.exists():
        raise CompogenError(f"{path} does not exist. Check its name.")
    files, folders = _survey(path)
    if paired:
        folders = {
            folder: names
            for folder, names in folders.items()
            if any((folder / n).resolve() not in paired for n in names)
        }
    if path.is_file() and path.suffix.lower() == ".gif":  # also a damaged one, which then gets its own message
        files = {"video files": [path]}
    if len(files) > 1:
        kinds = " and ".join(f"{kind} ({paths[0].name})" for kind, paths in files.items())
        raise CompogenError(f"{path} holds {kinds}. Import one kind at a time.")
    for kind, paths in files.items():
        if any(look_like_videos({folder: names}) for folder, names in folders.items()):
            raise CompogenError(
                f"{path} holds {kind} ({paths[0].name}) and folders of frames. Import one kind at a time."
            )
        if kind == "video files":
            paths += [
                folder / name for folder, names in folders.items() for name in names if name.lower().endswith(".gif")
            ]
        return READERS[kind](sorted(paths, key=images.natural_key))
    source = read_frame_folders(folders)
    if not source.recordings:
        raise CompogenError(
            f"{path} holds no video. Give C-SWM files (.h5), MOVi shards (.tfrecord), "
            f"video files (.gif, {', '.join(sorted(video_files.SUFFIXES))}) or folders of frames."
        )
    return source
