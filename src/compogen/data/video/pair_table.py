"""Reads a user's table of one-change pairs: two images, and which object differs between them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from compogen.data.importers.spellings import number_names
from compogen.data.io.images import read_image
from compogen.data.io.tables import read_table
from compogen.data.store.annotations import Size
from compogen.data.store.writer import DatasetWriter
from compogen.data.video.recording import VideoFrame
from compogen.support.errors import CompogenError, counted
from compogen.support.progress import say

SIDES = ("before", "after")


@dataclass(frozen=True)
class PairTable:
    path: Path
    pictures: dict[str, list[Path]]  # by column
    objects: list[int]
    object_names: list[str]
    changes: list[int]
    change_names: list[str]

    @property
    def files(self) -> set[Path]:
        return {file for column in self.pictures.values() for file in column}

    @property
    def properties(self) -> dict[str, Any]:
        return {"object_names": self.object_names} | ({"change_names": self.change_names} if self.change_names else {})

    def write(self, writer: DatasetWriter, size: Size, stacked: int, rng: np.random.Generator) -> None:
        """Store the pairs in random order, without those in which nothing changes at this size."""
        sides = [[f"{side}_older", side][-stacked:] for side in SIDES]
        if missing := [column for side in sides for column in side if column not in self.pictures]:
            raise CompogenError(f"The videos stack two images in a frame. Add {' and '.join(missing)} to {self.path}.")
        kept = []
        for row in rng.permutation(len(self.objects)):
            before, after = (
                VideoFrame(tuple(read_image(self.pictures[column][row]) for column in side)).pixels(size)
                for side in sides
            )
            if not np.array_equal(before, after):
                writer.add_pair(before, after, self.objects[row], self.changes[row])
                kept.append(self.objects[row])
        if len(set(kept)) < 2:
            raise CompogenError(f"{self.path} shows a change in fewer than two objects. Add pairs for two or more.")
        if len(kept) < len(self.objects):
            say(f"Left out {counted(len(self.objects) - len(kept), 'pair')} of {self.path} with no change.")


def read_pair_table(path: Path) -> PairTable:
    table = read_table(path, expected=(*SIDES, "object"))
    objects = number_names(table.path, "object", table.filled("object"))
    columns = [*SIDES, *(f"{side}_older" for side in SIDES if table.has(f"{side}_older"))]
    pictures = {column: [file.resolve() for file in table.files(column)] for column in columns}
    changes = table.column("change") if table.has("change") else [""] * len(table.rows)
    return PairTable(path, pictures, *objects, *number_names(table.path, "change", changes))
