"""Reads a user's text file, in the encodings that editors and spreadsheets save."""

import codecs
from contextlib import suppress
from pathlib import Path

from compogen.support.errors import CompogenError


def read_text(path: Path, kind: str, most_bytes: int) -> str:
    """`kind` is what the file should be, such as `CSV`."""
    if not path.is_file():
        raise CompogenError(f"{path} {'is not a file' if path.exists() else 'does not exist'}. Give a {kind} file.")
    if path.stat().st_size > most_bytes:
        raise CompogenError(f"{path} is larger than {most_bytes // 2**20} MiB, the limit. Remove what is not used.")
    content = path.read_bytes()
    # Statistical detectors take short UTF-8 tables for Windows-1252, so the order is fixed.
    is_wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    for encoding in ["utf-16"] if is_wide else ["utf-8-sig", "cp1252"]:
        with suppress(UnicodeDecodeError):
            if "\0" not in (text := content.decode(encoding)):
                return text
    raise CompogenError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252. Save it as {kind} in UTF-8.")
