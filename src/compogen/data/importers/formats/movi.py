"""Reads the TFRecord shards of Kubric's MOVi datasets (Greff et al. 2022): one video in each record."""

import io
import re
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from compogen.data.importers.formats.tfrecords import locate_records, parse_example, read_record
from compogen.data.importers.request import Request
from compogen.data.io.images import MOST_PIXELS
from compogen.data.video.recording import Frame, Recording, Source, index_mask
from compogen.support.errors import CompogenError, counted

KIND, FILES = "videos", "MOVi shards"
SHARD = re.compile(r"\.tfrecords?(-[0-9]+-of-[0-9]+)?$", re.IGNORECASE)
PLACES = 23  # in the states; their width is fixed before the fullest scene has been read
MOTIONS = ("instances/positions", "instances/velocities")
TRAITS = tuple(f"instances/{trait}_label" for trait in ("size", "color", "material", "shape"))
STATE_NAMES = ("x", "y", "z", "vx", "vy", "vz", "present", "size", "colour", "material", "shape")
COUNT = "metadata/num_instances"


def _states(features: Mapping[str, list[bytes] | np.ndarray], length: int) -> np.ndarray:
    """[frame, object, value]. A trait that this MOVi variant lacks is -1."""
    count = int(features[COUNT][0])
    if not 0 <= count <= PLACES:
        raise ValueError(f"it has {count} objects, and MOVi has at most {PLACES}")
    states = np.zeros((length, PLACES, len(STATE_NAMES)), dtype=np.float32)
    present = states[:, :count]
    present[..., :6] = np.concatenate([np.reshape(features[key], (count, length, 3)) for key in MOTIONS], -1).swapaxes(
        0, 1
    )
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


def _frames(path: Path, index: int, start: int, length: int) -> Iterator[Frame]:
    required = ("video", "segmentations", COUNT, *MOTIONS)
    try:
        features = parse_example(read_record(path, index, start, length), (*required, *TRAITS))
        if missing := [key for key in required if key not in features]:
            raise ValueError(f"it lacks {', '.join(missing)}")
        pictures, masks = features["video"], features["segmentations"]
        if not isinstance(pictures, list) or not isinstance(masks, list):
            raise ValueError("its frames are not encoded images")
        if len(pictures) != len(masks):
            raise ValueError(f"it has {counted(len(pictures), 'frame')} and {counted(len(masks), 'mask')}")
        for picture, mask, state in zip(pictures, masks, _states(features, len(pictures)), strict=True):
            yield Frame((_decode(picture),), index_mask(_decode(mask), f"A mask in record {index} of {path}"), state)
    except (ValueError, TypeError, IndexError, OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise CompogenError(
            f"{path}: record {index} is not a MOVi video ({error}). "
            "Import shards such as movi_a-train.tfrecord-00000-of-00512, or save the videos as folders of frames."
        ) from error


def owns(file: Path) -> bool:
    return bool(SHARD.search(file.name))


def claims(request: Request) -> bool:
    return request.holds(FILES)


def read(request: Request) -> Source:
    recordings = [
        Recording(path, partial(_frames, path, index, *place), index)
        for path in request.survey.only(FILES)
        for index, place in enumerate(locate_records(path))
    ]
    return Source("movi", recordings, {"state_names": list(STATE_NAMES)})
