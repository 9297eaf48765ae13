"""Reads the TFRecord shards of Kubric's MOVi datasets (Greff et al. 2022): one video in each record."""

import io
import re
import struct
from collections.abc import Collection, Iterator, Mapping
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from compogen.data.importers.request import ImportRequest
from compogen.data.io.images import MOST_PIXELS
from compogen.data.video.recording import Recording, VideoFrame, VideoSet, index_mask
from compogen.support.errors import CompogenError, counted, require

KIND, FILES = "videos", "MOVi shards"
SHARD = re.compile(r"\.tfrecords?(-[0-9]+-of-[0-9]+)?$", re.IGNORECASE)
PLACES = 23  # in the states; their width is fixed before the fullest scene has been read
MOTIONS = ("instances/positions", "instances/velocities")
TRAITS = tuple(f"instances/{trait}_label" for trait in ("size", "color", "material", "shape"))
STATE_NAMES = ("x", "y", "z", "vx", "vy", "vz", "present", "size", "colour", "material", "shape")
COUNT = "metadata/num_instances"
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


def _states(features: Mapping[str, list[bytes] | np.ndarray], length: int) -> np.ndarray:
    """[frame, object, value]. A trait that this MOVi variant lacks is -1."""
    count = int(features[COUNT][0])
    if not 0 <= count <= PLACES:
        raise ValueError(f"it has {count} objects, and MOVi has at most {PLACES}")
    states = np.zeros((length, PLACES, len(STATE_NAMES)), dtype=np.float32)
    present = states[:, :count]
    motions = np.concatenate([np.reshape(features[key], (count, length, 3)) for key in MOTIONS], -1)
    present[..., :6] = motions.swapaxes(0, 1)
    present[..., 6] = 1
    for column, key in enumerate(TRAITS, start=7):
        present[..., column] = features.get(key, -1)
    return states


def _decode(content: bytes) -> Image.Image:
    image = Image.open(io.BytesIO(content), formats=("PNG", "JPEG"))
    if image.width * image.height > MOST_PIXELS:
        raise ValueError(f"a frame has more than {MOST_PIXELS:,} pixels")
    image.load()
    return image


def _frames(path: Path, index: int, start: int, length: int) -> Iterator[VideoFrame]:
    required = ("video", "segmentations", COUNT, *MOTIONS)
    try:
        features = parse_example(read_record(path, index, start, length), (*required, *TRAITS))
        if missing := [key for key in required if key not in features]:
            raise ValueError(f"it lacks {', '.join(missing)}")
        images, masks = features["video"], features["segmentations"]
        if not isinstance(images, list) or not isinstance(masks, list):
            raise ValueError("its frames are not encoded images")
        if len(images) != len(masks):
            raise ValueError(f"it has {counted(len(images), 'frame')} and {counted(len(masks), 'mask')}")
        for image, mask, state in zip(images, masks, _states(features, len(images)), strict=True):
            yield VideoFrame((_decode(image),), index_mask(_decode(mask), f"A mask in record {index} of {path}"), state)
    except (ValueError, TypeError, IndexError, OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise CompogenError(
            f"{path}: record {index} is not a MOVi video ({error}). "
            "Import shards such as movi_a-train.tfrecord-00000-of-00512, or save the videos as folders of frames."
        ) from error


def owns(file: Path) -> bool:
    return bool(SHARD.search(file.name))


def claims(request: ImportRequest) -> bool:
    return request.holds(FILES)


def read(request: ImportRequest) -> VideoSet:
    recordings = [
        Recording(path, partial(_frames, path, index, *place), index)
        for path in request.survey.only(FILES)
        for index, place in enumerate(locate_records(path))
    ]
    return VideoSet("movi", recordings, {"state_names": list(STATE_NAMES)})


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
