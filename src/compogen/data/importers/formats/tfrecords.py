"""TFRecord files and the `tf.Example` messages in them, without TensorFlow and with both checksums verified."""

import struct
from collections.abc import Collection
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from compogen.support.errors import CompogenError
from compogen.support.extras import require

HEADER, FOOTER = struct.Struct("<QI"), struct.Struct("<I")
MOST_RECORD_BYTES = 256 * 2**20
REMEDY = "Download or copy it again."

# The fields of `tf.Example`. Ready-made classes register TensorFlow's names globally, and so clash with it.
SCHEMA = """name: "example"
message_type {name: "Example" field {name: "features" number: 1 type_name: "Features"}}
message_type {name: "Features" field {name: "entries" number: 1 type_name: "Entry" label: LABEL_REPEATED}}
message_type {name: "Entry"
    field {name: "key" number: 1 type: TYPE_STRING}
    field {name: "lists" number: 2 type_name: "Feature"}}
message_type {name: "Feature"
    field {name: "bytes" number: 1 type_name: "Bytes"}
    field {name: "float32" number: 2 type_name: "Floats"}
    field {name: "int64" number: 3 type_name: "Integers"}}
message_type {name: "Bytes" field {name: "values" number: 1 type: TYPE_BYTES label: LABEL_REPEATED}}
message_type {name: "Floats" field {name: "values" number: 1 type: TYPE_FLOAT label: LABEL_REPEATED}}
message_type {name: "Integers" field {name: "values" number: 1 type: TYPE_INT64 label: LABEL_REPEATED}}
"""


def masked_crc(content: bytes) -> int:
    crc: int = require("google_crc32c", "formats", "Reading TFRecord files").value(content)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def locate_records(path: Path) -> list[tuple[int, int]]:
    """The start and length of each record. Only headers are read, so a truncated file is found at once."""
    records: list[tuple[int, int]] = []
    size = path.stat().st_size
    if not size:
        raise CompogenError(f"{path} is empty. {REMEDY}")
    with path.open("rb") as file:
        while header := file.read(HEADER.size):
            truncated = f"{path} is truncated in record {len(records)}. {REMEDY}"
            if len(header) < HEADER.size:
                raise CompogenError(truncated)
            length, checksum = HEADER.unpack(header)
            if masked_crc(header[:8]) != checksum:
                cause = "corrupt" if records else "corrupt, compressed or not a TFRecord file"
                raise CompogenError(f"{path} is {cause}: the length of record {len(records)} fails its check. {REMEDY}")
            if file.tell() + length + FOOTER.size > size:
                raise CompogenError(truncated)
            if length > MOST_RECORD_BYTES:
                raise CompogenError(
                    f"{path}: record {len(records)} has {length:,} bytes, and the limit is {MOST_RECORD_BYTES:,}. "
                    "Use a smaller version of the dataset."
                )
            records.append((file.tell(), length))
            file.seek(length + FOOTER.size, 1)
    return records


def read_record(path: Path, index: int, start: int, length: int) -> bytes:
    with path.open("rb") as file:
        file.seek(start)
        content = file.read(length)
        if file.read(FOOTER.size) != FOOTER.pack(masked_crc(content)):
            raise CompogenError(f"{path} is corrupt: record {index} fails its checksum. {REMEDY}")
    return content


def _protobuf(module: str) -> Any:
    return require(f"google.protobuf.{module}", "formats", "Reading TFRecord files")


@cache
def _example_class() -> Any:
    schema = _protobuf("text_format").Parse(SCHEMA, _protobuf("descriptor_pb2").FileDescriptorProto())
    return _protobuf("message_factory").GetMessages([schema])["Example"]


def parse_example(record: bytes, wanted: Collection[str]) -> dict[str, list[bytes] | np.ndarray]:
    """Those of the `wanted` features that are there. Raises `ValueError` if the record is not a `tf.Example`."""
    try:
        entries = _example_class().FromString(record).features.entries
    except _protobuf("message").DecodeError as error:
        raise ValueError("it is not a tf.Example") from error
    return {
        entry.key: list(held.values) if kind.name == "bytes" else np.array(held.values, dtype=kind.name)
        for entry in entries
        if entry.key in wanted
        for kind, held in entry.lists.ListFields()
    }
