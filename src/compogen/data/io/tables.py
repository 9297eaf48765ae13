"""Reads tables as spreadsheets and people save them, and writes ones that are safe to open. Every cell is text."""

import csv
import io
import os
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import islice
from pathlib import Path

from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from compogen.data.io.text_files import MOST_BYTES, read_text
from compogen.support.errors import CompogenError, unknown_name
from compogen.support.files import legible, write_atomically
from compogen.support.progress import say

MOST_COLUMNS = 2000  # a score for each of ImageNet's classes fits
MOST_LINES = 5_000_000
MOST_CELLS = 50_000_000  # short rows are filled up, so a small file can make a large table
MOST_TITLE_LINES = 50
DELIMITERS = ",;\t|"
FORMULA = r"\s*[=+@-](?![0-9.]*$)"  # how a cell starts that a spreadsheet would run; a signed number is harmless
FENCE = re.compile(r"```|~~~")  # of Markdown, which comes along when a table is copied from a chat or a README
SHEET_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")


def tidy(text: str) -> str:
    """The text with one spelling of each accent, and single spaces between words only."""
    return " ".join(unicodedata.normalize("NFC", re.sub("[\u200b\ufeff]", "", legible(text))).split())


def label_key(text: str) -> str:
    """Equal for two spellings of one label."""
    return unicodedata.normalize("NFKC", tidy(text)).casefold()


def column_key(text: str) -> str:
    """Equal for two spellings of one header, such as `File name` and `file_name`."""
    return re.sub(r"[ _-]", "", label_key(text))


@dataclass(frozen=True)
class Table:
    path: Path
    headers: list[str]
    rows: list[list[str]]  # each as long as `headers`
    lines: list[int]  # where each row starts in the file

    def has(self, name: str) -> bool:
        return column_key(name) in map(column_key, self.headers)

    def column(self, name: str) -> list[str]:
        found = [index for index, header in enumerate(self.headers) if column_key(header) == column_key(name)]
        if not found:
            raise CompogenError(f"{self.path}: {unknown_name('column', name, filter(None, self.headers))}")
        if len(found) > 1:
            raise CompogenError(f"{self.path} has {len(found)} columns called {name!r}. Rename or remove all but one.")
        return [row[found[0]] for row in self.rows]

    def filled(self, name: str) -> list[str]:
        """A column that needs a value in every row."""
        cells = self.column(name)
        if "" in cells:
            raise CompogenError(
                f"{self.where(cells.index(''))} has an empty {name} cell. Fill it in, or remove the row."
            )
        return cells

    def files(self, name: str) -> list[Path]:
        """A column of paths from the table's folder, each to a file that exists."""

        @cache
        def entries(folder: Path) -> dict[str, list[Path]]:
            found: dict[str, list[Path]] = {}
            for entry in folder.iterdir() if folder.is_dir() else ():
                found.setdefault(label_key(entry.name), []).append(entry)
            return found

        paths = []
        for row, cell in enumerate(self.filled(name)):
            path = self.path.parent
            for part in Path(cell.replace("\\", "/")).parts:
                # Windows and macOS ignore case and how accents are stored, so their tables often differ from the files.
                # Unlike `Path.exists`, `os.path.exists` takes an overlong name for a missing one.
                alike = [] if os.path.exists(path / part) else entries(path).get(label_key(part), [])  # noqa: PTH110
                path = alike[0] if len(alike) == 1 else path / part
            if not os.path.isfile(path):  # noqa: PTH113
                raise CompogenError(
                    f"{self.where(row)}: the file {cell!r} does not exist. "
                    f"Give its path from {self.path.parent}, or remove the row."
                )
            paths.append(path)
        return paths

    def where(self, row: int) -> str:
        return f"{self.path}, line {self.lines[row]}"


def read_table(path: Path, expected: Collection[str]) -> Table:
    """Read a table whose header has at least one of the `expected` columns. Lines above the header are skipped."""
    text, sheets = _text(path, expected)
    if len(sheets) > 1:
        say(f"{path} has several sheets with these columns. {sheets[0]!r} is read, and not {', '.join(sheets[1:])}.")
    if text.count("\n") + text.count("\r") - text.count("\r\n") > MOST_LINES:
        raise CompogenError(f"{path} has more than {MOST_LINES:,} lines, which is the limit. Remove some.")
    lines = io.StringIO(text, newline="").readlines()
    start, delimiter = _find_header(path, lines, expected)
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True, strict=True)
    table, line = Table(path, [], [], []), start + 1
    try:
        table.headers.extend(map(tidy, next(reader)))
        width = len(table.headers)
        if width > MOST_COLUMNS:
            raise CompogenError(f"{path} has {width:,} columns, and the limit is {MOST_COLUMNS:,}. Remove some.")
        named = max(index for index, header in enumerate(table.headers) if header) + 1
        if named * len(lines) > MOST_CELLS:
            raise CompogenError(f"{path} has more than {MOST_CELLS:,} cells, which is the limit. Remove some columns.")
        line = start + reader.line_num + 1
        for record in reader:
            cells = [re.sub(f"^'(?={FORMULA})", "", cell.strip()) for cell in record]
            if any(cells[named:]):
                raise CompogenError(
                    f"{path}, line {line} has more cells than the header has names. "
                    f"Name each column, and put quotes around any cell that contains {delimiter!r}."
                )
            # Joining two files repeats the header.
            is_fence = any(cells) and FENCE.fullmatch(cells[0]) and not any(cells[1:])
            if any(cells) and not is_fence and list(map(tidy, cells)) != table.headers:
                table.rows.append(cells[:named] + [""] * (named - len(cells)))
                table.lines.append(line)
            line = start + reader.line_num + 1
    except csv.Error as error:
        raise CompogenError(f"{path}, line {line} cannot be read ({error}). Check its quotes.") from error
    del table.headers[named:]
    if not table.rows:
        raise CompogenError(f"{path} has a header and no rows. Add a row for each entry.")
    return table


def has_columns(path: Path, names: Collection[str]) -> bool:
    """Whether a line that could be the header has all of these names."""
    return _count_columns(_text(path, names)[0], names) == len(names)


def _text(path: Path, names: Collection[str]) -> tuple[str, list[str]]:
    """Of a spreadsheet, the first sheet with the most of these columns, and the names of all that have as many."""
    if path.suffix.lower() not in SHEET_SUFFIXES or not path.is_file():
        return read_text(path, "CSV", MOST_BYTES), []
    sheets = dict(read_sheets(path))
    counts = {name: _count_columns(text, names) for name, text in sheets.items()}
    best = [name for name, count in counts.items() if count == max(1, *counts.values())]
    return sheets[best[0]] if best else "", best


def _count_columns(text: str, names: Collection[str]) -> int:
    keys = set(map(column_key, names))
    lines = islice(io.StringIO(text, newline=""), MOST_TITLE_LINES)
    cells = (re.split(f'[{DELIMITERS}"]', line, maxsplit=3 * MOST_COLUMNS) for line in lines)
    return max((len(keys.intersection(map(column_key, row))) for row in cells), default=0)


def _find_header(path: Path, lines: list[str], expected: Collection[str]) -> tuple[int, str]:
    """The line and the delimiter that give the most expected names, and then the most cells."""
    keys = set(map(column_key, expected))
    best, found = (0, 0), None
    for index, line in enumerate(lines[:MOST_TITLE_LINES]):
        for delimiter in DELIMITERS:
            cells = next(csv.reader([line[: csv.field_size_limit()]], delimiter=delimiter, skipinitialspace=True))
            score = len(keys.intersection(map(column_key, cells[:MOST_COLUMNS]))), sum(map(bool, cells))
            if score[0] and score > best:
                best, found = score, (index, delimiter)
    if found is None:
        raise CompogenError(f"{path} has no header row. Start it with the names of its columns: {', '.join(expected)}.")
    return found


def write_table(path: Path, headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write CSV. An apostrophe, which `read_table` takes off again, keeps a cell from being run as a formula."""
    text = io.StringIO()
    csv.writer(text).writerows([re.sub(f"^(?={FORMULA})", "'", str(cell)) for cell in row] for row in (headers, *rows))
    write_atomically(path, text.getvalue())


def read_sheets(path: Path) -> Iterator[tuple[str, str]]:
    """The name and text of each sheet that is not hidden. A formula gives the value that was last saved."""
    try:
        with CalamineWorkbook.from_path(path) as book:
            for about in book.sheets_metadata:
                if about.visible != SheetVisibleEnum.Visible or about.typ != SheetTypeEnum.WorkSheet:
                    continue
                sheet, text = book.get_sheet_by_name(about.name), io.StringIO()
                last_row, last_column = sheet.end or (0, 0)
                if (last_row + 1) * (last_column + 1) > MOST_CELLS:
                    raise CompogenError(f"{path} has more than {MOST_CELLS:,} cells, which is the limit. Remove some.")
                csv.writer(text).writerows(map(_as_text, row) for row in sheet.to_python(skip_empty_area=False))
                yield about.name, text.getvalue()
    except (CalamineError, OSError) as error:
        raise CompogenError(f"{path} is not a readable spreadsheet ({error}). Save it again, or as CSV.") from error


def _as_text(cell: object) -> str:
    is_whole = isinstance(cell, float) and cell.is_integer()
    return f"{cell:.0f}" if is_whole else " ".join(str(cell).splitlines())
