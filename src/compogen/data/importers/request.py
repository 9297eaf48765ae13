"""What the user asks of an import."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from compogen.data.importers.label_table import Columns
from compogen.data.io.images import natural_key, walk_files
from compogen.data.video.pair_table import PairTable, read_pair_table
from compogen.data.video.survey import Survey, survey
from compogen.support.files import PathLike


@dataclass(frozen=True)
class Request:
    """The arguments of `import_dataset`, with what several readers need to know about the path."""

    path: Path
    out: Path
    kind: str | None  # images or videos, or None where no option settles it
    columns: Columns
    resolution: int | None
    seed: int
    actions: PathLike | None
    pairs: PathLike | None
    actions_per_object: int | None
    horizon: int | None
    clip_length: int | None
    video_files: Mapping[str, Callable[[Path], bool]]  # how to know each kind of file that holds videos
    format: str | None = None  # the reader that the user named, whose kind is then `kind`
    skip_unreadable: bool = False
    drawn_on: str | None = None  # upright or stored: the pixels on which a turned photograph was annotated

    @cached_property
    def pair_table(self) -> PairTable | None:
        return None if self.pairs is None else read_pair_table(Path(self.pairs))

    @cached_property
    def survey(self) -> Survey:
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
