"""Reads a user's tables of actions, with a row for each step of each video, and of pairs of frames."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from compogen.data.importers.listing import number_names
from compogen.data.io.images import read_image
from compogen.data.io.tables import Table, column_key, label_key, read_table
from compogen.data.store.annotations import Size
from compogen.data.store.writer import DatasetWriter
from compogen.data.video.recording import Recording, VideoFrame
from compogen.support.errors import CompogenError, counted
from compogen.support.progress import say

VIDEO_COLUMNS = ("video", "episode", "clip")
FRAME_COLUMNS = ("frame", "step", "t")
MOST_CHOICES = 1000  # larger whole numbers are taken for amounts


@dataclass(frozen=True)
class Actions:
    by_video: list[np.ndarray]  # each int64 [step] or float32 [step, A]
    count: int | None = None  # of the choices, where actions are discrete
    names: list[str] | None = None


def _number(text: str) -> float | None:
    try:
        value = float(label_key(text).replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        return None
    return value if abs(value) < 1e38 else None  # NaN fails too


def _lookup(recordings: Sequence[Recording], names: Sequence[Path]) -> dict[str, set[int]]:
    """The videos that each spelling could mean: a relative path or its last part, with or without the suffix."""
    spellings: dict[str, set[int]] = {}
    for video, (recording, name) in enumerate(zip(recordings, names, strict=True)):
        episode = "" if recording.index is None else f"#{recording.index}"
        for spelling in name.as_posix(), (name.parent / name.stem).as_posix(), name.name, name.stem:
            spellings.setdefault(_plain(spelling + episode), set()).add(video)
    return spellings


def _plain(name: str) -> str:
    """Spreadsheets turn 00000007 into 7, and Windows writes backslashes."""
    name = label_key(name).replace("\\", "/").removeprefix("./").rstrip("/")
    return (name.lstrip("0") or "0") if name.isdigit() else name


def _rows_by_video(
    table: Table, named: Sequence[str], recordings: Sequence[Recording], names: Sequence[Path]
) -> list[list[int]]:
    spellings = _lookup(recordings, names)
    rows: list[list[int]] = [[] for _ in recordings]
    for row, name in enumerate(named):
        videos = spellings.get(_plain(name), set())
        if len(videos) != 1:
            raise CompogenError(
                f"{table.where(row)} names the video {name!r}, which matches {len(videos) or 'none'} of the videos. "
                f"Name each by its path in the imported folder, such as {names[0].as_posix()!r}."
            )
        rows[min(videos)].append(row)
    for recording, own in zip(recordings, rows, strict=True):
        if not own:
            raise CompogenError(f"{table.path} has no actions for {recording}. Add them, or remove that video.")
    return rows


def _in_order(table: Table, recording: Recording, rows: list[int], frames: Sequence[str]) -> list[int]:
    numbers = {row: number for row in rows if (number := _number(frames[row])) is not None}
    for row in rows:
        if row not in numbers:
            raise CompogenError(f"{table.where(row)} has {frames[row]!r} for a frame. Give the frame's number.")
    counted = sorted(numbers.values())
    if counted[0] not in (0, 1) or (np.diff(counted) != 1).any():
        raise CompogenError(
            f"{table.path}: the frame numbers of {recording} skip, repeat or start late. "
            "Number its rows one by one from 0 or 1."
        )
    return sorted(rows, key=numbers.__getitem__)


def _check_decimal_marks(table: Table, first_row: dict[str, int]) -> None:
    """A comma is a decimal mark, unless the table's other numbers leave room for it to group thousands."""
    commas = [text for text in first_row if "," in text]
    points = any("." in text for text in first_row)
    if commas and (points or all(re.fullmatch(r"\D?[1-9]\d{0,2},\d{3}", text) for text in commas)):
        raise CompogenError(
            f"{table.where(first_row[commas[0]])} has {commas[0]!r}, whose comma could mark decimals or thousands. "
            "Write numbers with a decimal point, and without separators for thousands."
        )


def _encode(
    table: Table, columns: Sequence[str], cells: dict[int, list[str]]
) -> tuple[np.ndarray, int | None, list[str] | None]:
    """The actions in these rows as one array, with the count and the names of the choices where they have them."""
    first_row: dict[str, int] = {}
    for row, texts in cells.items():
        for text in texts:
            first_row.setdefault(text, row)
    numbers = {text: _number(text) for text in first_row}
    words = [text for text, number in numbers.items() if number is None]
    if len(columns) == 1 and len(words) == len(numbers) <= MOST_CHOICES and all(map(label_key, words)):
        indices, names = number_names(table.path, "action", [text for (text,) in cells.values()])
        return np.array(indices, dtype=np.int64), len(names), names
    if words:
        odd = "" if "" in words else words[0]
        raise CompogenError(
            f"{table.where(first_row[odd])} has {repr(odd) if odd else 'an empty cell'} among its actions. "
            f"Give plain numbers throughout, or one column of at most {MOST_CHOICES} names."
        )
    _check_decimal_marks(table, first_row)
    values = np.array([[numbers[text] for text in row] for row in cells.values()], dtype=np.float32)
    if len(columns) == 1 and ((values == values.round()) & (values >= 0) & (values < MOST_CHOICES)).all():
        return values[:, 0].astype(np.int64), int(values.max()) + 1, None
    return values, None, None


def read_action_table(path: Path, recordings: Sequence[Recording], names: Sequence[Path]) -> Actions:
    """`names` are the recordings' paths within the imported folder."""
    table = read_table(path, expected=(*VIDEO_COLUMNS, *FRAME_COLUMNS, "action"))
    video = next((name for name in VIDEO_COLUMNS if table.has(name)), None)
    frame = next((name for name in FRAME_COLUMNS if table.has(name)), None)
    others = [name for name in map(column_key, table.headers) if name and name not in (*VIDEO_COLUMNS, *FRAME_COLUMNS)]
    columns = ["action"] if "action" in others else [name for name in others if name.startswith("action")] or others
    if not columns or (video is None and len(recordings) > 1):
        raise CompogenError(f"{path} has the columns {', '.join(table.headers)}. It needs `video` and `action`.")
    cells = [list(row) for row in zip(*map(table.column, columns), strict=True)]
    groups = _rows_by_video(table, table.column(video), recordings, names) if video else [list(range(len(cells)))]
    if frame:
        numbers = table.column(frame)
        groups = [
            _in_order(table, recording, rows, numbers) for recording, rows in zip(recordings, groups, strict=True)
        ]

    # Nothing follows a last frame, and people leave its action empty or write -1.
    last = {rows[-1] for rows in groups}
    elsewhere = any(row == ["-1"] for at, row in enumerate(cells) if at not in last)
    for rows in groups:
        if not any(cells[rows[-1]]) or (cells[rows[-1]] == ["-1"] and not elsewhere):
            rows.pop()
    if not any(groups):
        raise CompogenError(f"{path} holds no action. Give one for each step of each video.")
    values, count, choices = _encode(table, columns, {row: cells[row] for rows in groups for row in rows})
    return Actions(np.split(values, np.cumsum([len(rows) for rows in groups[:-1]], dtype=int)), count, choices)


# Reads a user's table of one-change pairs: two images, and which object differs between them.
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
