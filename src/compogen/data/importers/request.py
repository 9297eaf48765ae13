"""What the user asks of an import, and what lies under its path: files of videos, and folders of still images."""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from compogen.data.importers.label_table import Columns
from compogen.data.io.images import SUFFIXES, natural_key, walk_files
from compogen.data.video.sequences import look_like_videos
from compogen.data.video.tables import PairTable, read_pair_table
from compogen.support.errors import CompogenError
from compogen.support.files import PathLike

LIVE_PHOTO = re.compile(r"^(?:img|mvimg|pxl)_|\.(?:mov|hei[cf])$", re.IGNORECASE)


@dataclass(frozen=True)
class FileSurvey:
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
    """Otherwise an image with a video's name is its thumbnail."""
    return still is not None and bool(LIVE_PHOTO.search(movie.name) or LIVE_PHOTO.search(still))


def survey(path: Path, kinds: Mapping[str, Callable[[Path], bool]], paired: Collection[Path]) -> FileSurvey:
    """`paired` holds the resolved paths of the images of pairs. A folder of those alone is left out."""
    videos: dict[str, list[Path]] = {}
    stills: dict[Path, list[str]] = {}
    for file in walk_files(path):
        if kind := next((kind for kind, owns in kinds.items() if owns(file)), None):
            videos.setdefault(kind, []).append(file)
        elif file.suffix.lower() in SUFFIXES and file != path:
            stills.setdefault(file.parent, []).append(file.name)
    kept = [folder for folder, names in stills.items() if any((folder / n).resolve() not in paired for n in names)]
    return FileSurvey(path, videos, {folder: stills[folder] for folder in sorted(kept, key=natural_key)})


@dataclass(frozen=True)
class ImportRequest:
    """The arguments of `import_dataset`, with what several readers need to know about the path."""

    path: Path
    out: Path
    kind: str | None  # images or videos, or None where no option settles it
    columns: Columns = field(default_factory=Columns)
    resolution: int | None = None
    seed: int = 0
    actions: PathLike | None = None
    pairs: PathLike | None = None
    actions_per_object: int | None = None
    horizon: int | None = None
    clip_length: int | None = None
    video_files: Mapping[str, Callable[[Path], bool]] = field(default_factory=dict)  # knows each kind of video file
    format: str | None = None  # the reader that the user named, whose kind is then `kind`
    skip_unreadable: bool = False
    drawn_on: str | None = None  # upright or stored: the pixels on which a turned photograph was annotated
    # For a model that is trained already. Its images keep their own pixels and split, and without one are all of this.
    as_it_lies: Literal["train", "test"] | None = None

    @cached_property
    def pair_table(self) -> PairTable | None:
        return None if self.pairs is None else read_pair_table(Path(self.pairs))

    @cached_property
    def survey(self) -> FileSurvey:
        return survey(self.path, self.video_files, self.pair_table.files if self.pair_table else ())

    @cached_property
    def files(self) -> list[Path]:
        return list(walk_files(self.path))

    def ending(self, *suffixes: str) -> list[Path]:
        """The files of these types in and under the path, in natural order."""
        return sorted((file for file in self.files if file.suffix.lower() in suffixes), key=natural_key)

    def provenance(self, own: Mapping[str, Any]) -> dict[str, Any]:
        return {"imported": self.path.resolve().name, **own, "seed": self.seed}

    def holds(self, files: str) -> bool:
        """Whether the path is a set of videos with such files. A few clips among many still images are not."""
        return files in self.survey.videos and (self.kind == "videos" or self.survey.is_mostly_videos)
