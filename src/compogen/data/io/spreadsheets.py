"""Reads the sheets of Excel and OpenDocument files as CSV text, with a line for each row."""

import csv
import io
from collections.abc import Iterator
from pathlib import Path

from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from compogen.support.errors import CompogenError

SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")


def read_sheets(path: Path, most_cells: int) -> Iterator[tuple[str, str]]:
    """The name and text of each sheet that is not hidden. A formula gives the value that was last saved."""
    try:
        with CalamineWorkbook.from_path(path) as book:
            for about in book.sheets_metadata:
                if about.visible != SheetVisibleEnum.Visible or about.typ != SheetTypeEnum.WorkSheet:
                    continue
                sheet, text = book.get_sheet_by_name(about.name), io.StringIO()
                last_row, last_column = sheet.end or (0, 0)
                if (last_row + 1) * (last_column + 1) > most_cells:
                    raise CompogenError(f"{path} has more than {most_cells:,} cells, which is the limit. Remove some.")
                csv.writer(text).writerows(map(_as_text, row) for row in sheet.to_python(skip_empty_area=False))
                yield about.name, text.getvalue()
    except (CalamineError, OSError) as error:
        raise CompogenError(f"{path} is not a readable spreadsheet ({error}). Save it again, or as CSV.") from error


def _as_text(cell: object) -> str:
    is_whole = isinstance(cell, float) and cell.is_integer()
    return f"{cell:.0f}" if is_whole else " ".join(str(cell).splitlines())
