"""Sorts what lies under a path into files of videos and folders of still images, by their names."""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from compogen.data.io.images import SUFFIXES, natural_key, walk_files
from compogen.data.video.sequences import look_like_videos
from compogen.support.errors import CompogenError

LIVE_PHOTO = re.compile(r"^(?:img|mvimg|pxl)_|\.(?:mov|hei[cf])$", re.IGNORECASE)


@dataclass(frozen=True)
class Survey:
    path: Path
    videos: dict[str, list[Path]]  # by kind of file
    stills: dict[Path, list[str]]  # names by folder

    @property
    def is_mostly_videos(self) -> bool:
        """A phone keeps the seconds around a photograph in a movie of its name, which is no video of its own."""
        movies = [file for files in self.videos.values() for file in files]
        photos = {(folder, Path(name).stem.casefold()): name for folder, names in self.stills.items() for name in names}
        live = sum(_is_live_photo(movie, photos.get((movie.parent, movie.stem.casefold()))) for movie in movies)
        return len(movies) - live >= sum(map(len, self.stills.values()))

    def only(self, kind: str) -> list[Path]:
        """The files of one kind, in order. Videos of another kind beside them are refused."""
        found = [f"{name} ({files[0].name})" for name, files in self.videos.items()]
        beside = {(file.parent, file.stem) for files in self.videos.values() for file in files}  # such as thumbnails
        apart = {one: names for one, names in self.stills.items() if (one, Path(names[0]).stem) not in beside}
        if len(found) == 1 and any(look_like_videos({folder: names}) for folder, names in apart.items()):
            found.append("folders of frames")
        if len(found) > 1:
            raise CompogenError(f"{self.path} holds {' and '.join(found)}. Import one kind at a time.")
        return sorted(self.videos.get(kind, []), key=natural_key)


def _is_live_photo(movie: Path, still: str | None) -> bool:
    """Otherwise a picture with a video's name is its thumbnail."""
    return still is not None and bool(LIVE_PHOTO.search(movie.name) or LIVE_PHOTO.search(still))


def survey(path: Path, kinds: Mapping[str, Callable[[Path], bool]], paired: Collection[Path]) -> Survey:
    """`paired` holds the resolved paths of the images of pairs. A folder of those alone is left out."""
    videos: dict[str, list[Path]] = {}
    stills: dict[Path, list[str]] = {}
    for file in walk_files(path):
        if kind := next((kind for kind, owns in kinds.items() if owns(file)), None):
            videos.setdefault(kind, []).append(file)
        elif file.suffix.lower() in SUFFIXES and file != path:
            stills.setdefault(file.parent, []).append(file.name)
    kept = [folder for folder, names in stills.items() if any((folder / n).resolve() not in paired for n in names)]
    return Survey(path, videos, {folder: stills[folder] for folder in sorted(kept, key=natural_key)})
