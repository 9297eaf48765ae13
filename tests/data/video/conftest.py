"""Writers of the outside formats, for tests of their readers."""

import io
import struct

import av
import numpy as np
import pytest
from PIL import Image

from compogen.data import import_dataset
from compogen.data.importers.formats.movi import masked_crc
from compogen.support.errors import CompogenError


def varint(number):
    number %= 2**64
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, content):
    return varint(number << 3 | 2) + varint(len(content)) + content


def feature(values):
    if isinstance(values, list):
        return field(1, b"".join(field(1, value) for value in values))
    if values.dtype.kind == "f":
        return field(2, field(1, values.astype("<f4").tobytes()))
    return field(3, field(1, b"".join(map(varint, values.tolist()))))


def png(pixels):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG")
    return file.getvalue()


class Formats:
    @staticmethod
    def noise(length, seed=0, shape=(16, 16, 3)):
        return np.random.default_rng(seed).integers(256, size=(length, *shape), dtype=np.uint8)

    @staticmethod
    def folder(path, frames, name="frame{}.png"):
        path.mkdir(parents=True, exist_ok=True)
        for time, frame in enumerate(frames):
            Image.fromarray(frame).save(path / name.format(time))

    @staticmethod
    def example(features):
        entries = (field(1, field(1, name.encode()) + field(2, feature(values))) for name, values in features.items())
        return field(1, b"".join(entries))

    @staticmethod
    def shard(path, records):
        pytest.importorskip("google_crc32c")
        parts = (part for record in records for part in (struct.pack("<Q", len(record)), record))
        path.write_bytes(b"".join(part + struct.pack("<I", masked_crc(part)) for part in parts))
        return path

    @staticmethod
    def movi(frames, count=3):
        positions = np.arange(count * len(frames) * 3, dtype=np.float32)
        return {
            "video": [png(frame) for frame in frames],
            "segmentations": [png(frame[..., 0] % (count + 1)) for frame in frames],
            "depth": [b"not needed"],
            "metadata/num_instances": np.array([count]),
            "instances/positions": positions,
            "instances/velocities": -positions,
            "instances/color_label": np.arange(count) + 2,
        }

    @staticmethod
    def cswm(path, episodes, actions, dtype=np.float32):
        with pytest.importorskip("h5py").File(path, "w") as file:
            for index, (frames, taken) in enumerate(zip(episodes, actions, strict=True)):
                values = (frames.transpose(0, 3, 1, 2) / 255).astype(dtype)
                file[f"{index}/obs"], file[f"{index}/next_obs"] = values[:-1], values[1:]
                file[f"{index}/action"] = taken
        return path

    @staticmethod
    def movie(path, frames, rotation=0, options=None):
        with av.open(str(path), "w", options=options) as container:
            stream = container.add_stream("mpeg4", rate=10)
            stream.height, stream.width, stream.bit_rate = *frames.shape[1:3], 2_000_000
            if rotation:
                stream.set_display_rotation(rotation)
            for frame in frames:
                container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, format="rgb24")))
            container.mux(stream.encode())
        return path


@pytest.fixture(scope="session")
def formats():
    return Formats


@pytest.fixture
def refused(tmp_path):
    """Check that an import fails with these words in its message, and leaves nothing behind."""

    def check(path, *words, **options):
        with pytest.raises(CompogenError) as error:
            import_dataset(path, tmp_path / "refused/data", kind="videos", **options)
        assert all(word in str(error.value) for word in words), error.value
        assert not list((tmp_path / "refused").glob("*"))

    return check
