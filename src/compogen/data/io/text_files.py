"""Reads a user's text file, in the encodings that editors and spreadsheets save."""

import logging
from pathlib import Path
from typing import TypeVar

from bs4.dammit import UnicodeDammit
from pydantic import BaseModel, ValidationError

from compogen.support.errors import CompogenError

# Tried after a byte-order mark. The order is fixed, as statistical detectors take short UTF-8 tables for the second.
ENCODINGS = ["utf-8", "windows-1252"]
MOST_JSON_BYTES = 1024 * 2**20
Fields = TypeVar("Fields", bound=BaseModel)

logging.getLogger("bs4.dammit").addHandler(logging.NullHandler())  # the error below says more than its warning


def read_text(path: Path, kind: str, most_bytes: int) -> str:
    """`kind` is what the file should be, such as `CSV`."""
    if not path.is_file():
        raise CompogenError(f"{path} {'is not a file' if path.exists() else 'does not exist'}. Give a {kind} file.")
    if path.stat().st_size > most_bytes:
        raise CompogenError(f"{path} is larger than {most_bytes // 2**20} MiB, the limit. Remove what is not used.")
    decoded = UnicodeDammit(path.read_bytes(), user_encodings=ENCODINGS)
    text, known = decoded.unicode_markup or "", (*ENCODINGS, decoded.detector.sniffed_encoding)
    if text and ("\0" in text or decoded.contains_replacement_characters or decoded.original_encoding not in known):
        raise CompogenError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252. Save it as {kind} in UTF-8.")
    return text


def read_fields(path: Path, fields: type[Fields], kind: str, remedy: str) -> Fields:
    """JSON with these fields. `kind` is what the file should be, such as `a LabelMe file`."""
    try:
        return fields.model_validate_json(read_text(path, "JSON", MOST_JSON_BYTES))
    except ValidationError as error:
        problem = error.errors()[0]
        place = ".".join(map(str, problem["loc"][:3])) or "the file"
        raise CompogenError(f"{path} is not {kind} ({place}: {problem['msg']}). {remedy}") from None
