import contextlib
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from compogen.data import import_dataset
from compogen.data.importers.formats.movi import locate_records, masked_crc, parse_example, read_record
from compogen.support.errors import CompogenError

pytest.importorskip("google_crc32c")
pytest.importorskip("google.protobuf")
SAMPLE = Path(__file__).parents[4] / "shared/samples/example.tfrecord"
quick = settings(max_examples=100, derandomize=True, deadline=None, database=None)


def test_shards_become_frames_masks_and_states(formats, tmp_path):
    videos = [formats.noise(6, seed) for seed in range(5)]
    records = [formats.example(formats.movi(frames, count=3 + index)) for index, frames in enumerate(videos)]
    folder = tmp_path / "movi_a/128x128/1.0.0"
    folder.mkdir(parents=True)
    (folder / "features.json").write_text("{}")
    formats.shard(folder / "movi_a-train.tfrecord-00000-of-00002", records[:2])
    formats.shard(folder / "movi_a-train.tfrecord-00001-of-00002", records[2:4])
    formats.shard(folder / "movi_a-validation.tfrecord-00000-of-00001", records[4:])
    dataset = import_dataset(tmp_path / "movi_a", tmp_path / "data")
    assert np.array_equal(dataset.frames, np.concatenate(videos))
    assert np.array_equal(dataset.masks[:6], videos[0][..., 0] % 4)
    assert dataset.states[2, 1].tolist() == [24, 25, 26, -24, -25, -26, 1, -1, 3, -1, -1]
    assert not dataset.states[:6, 3:].any()
    assert dataset.splits["id"].tolist() == [4]
    assert [len(dataset.splits[name]) for name in ("train", "val")] == [3, 1]
    properties = dataset.manifest["properties"]
    assert (properties["markov"], properties["horizon"], properties["object_count"]) == (False, 3, 7)
    assert dataset.actions is None


def test_the_checksum_matches_the_published_check_value():
    bits = f"{0xE3069283:032b}"  # CRC-32C of these digits; TFRecord rotates it right by 15 and adds a constant
    assert masked_crc(b"123456789") == (int(bits[-15:] + bits[:-15], 2) + 0xA282EAD8) % 2**32


def test_any_flipped_byte_and_any_cut_inside_a_record_is_caught(formats, tmp_path):
    path = formats.shard(tmp_path / "a.tfrecord", [b"first", b"second"])
    whole = path.read_bytes()
    assert [read_record(path, 0, *place) for place in locate_records(path)] == [b"first", b"second"]
    flipped = [whole[:at] + bytes([whole[at] ^ 4]) + whole[at + 1 :] for at in range(len(whole))]
    cut = [whole[:at] for at in range(len(whole)) if at != 16 + len(b"first")]
    for contents, cause in (flipped, "corrupt"), (cut, "truncated|empty"):
        for content in contents:
            path.write_bytes(content)
            with pytest.raises(CompogenError, match=rf"a\.tfrecord is ({cause})"):
                [read_record(path, 0, *place) for place in locate_records(path)]


def test_damage_late_in_a_shard_leaves_no_dataset(formats, refused, tmp_path):
    path = formats.shard(tmp_path / "a.tfrecord", [formats.example(formats.movi(formats.noise(5)))] * 2)
    content = bytearray(path.read_bytes())
    content[-100] ^= 1
    path.write_bytes(content)
    refused(path, "a.tfrecord is corrupt", "record 1")


@pytest.mark.parametrize(
    "change",
    [
        {"video": None},
        {"video": [b"not a picture"] * 5},
        {"video": np.arange(5)},
        {"segmentations": []},
        {"metadata/num_instances": np.array([4])},
        {"metadata/num_instances": np.array([10**12])},
        {"metadata/num_instances": []},
        {"instances/positions": [b"text"]},
    ],
)
def test_a_record_that_is_not_movi_is_refused(change, formats, refused, tmp_path):
    features = {name: value for name, value in (formats.movi(formats.noise(5)) | change).items() if value is not None}
    refused(formats.shard(tmp_path / "a.tfrecord", [formats.example(features)]), "a.tfrecord: record 0 is not a MOVi")


@pytest.mark.skipif(not SAMPLE.exists(), reason="needs a file that TensorFlow wrote")
def test_real_records_pass_their_checks_and_are_refused_as_movi(refused):
    assert len([read_record(SAMPLE, 0, *place) for place in locate_records(SAMPLE)]) == 4
    refused(SAMPLE, "example.tfrecord", "not a MOVi video", "lacks video")


@quick
@given(st.lists(st.binary()), st.lists(st.integers(-(2**63), 2**63 - 1)), st.lists(st.floats(width=32)))
def test_features_survive_a_round_trip(formats, texts, integers, floats):
    record = formats.example({"b": texts, "i": np.array(integers, np.int64), "f": np.array(floats), "other": [b"x"]})
    found = parse_example(record, {"b", "i", "f"})
    assert (found.pop("b"), found.pop("i").tolist()) == (texts, integers)
    assert np.array_equal(found.pop("f"), floats, equal_nan=True)
    assert not found


@quick
@given(st.integers(0, 40), st.binary(max_size=12))
def test_a_mangled_message_raises_nothing_but_value_error(formats, at, noise):
    record = formats.example({"i": np.array([1, -2]), "f": np.ones(2), "b": [b"text"]})
    with contextlib.suppress(ValueError):
        parse_example(record[:at] + noise + record[at + len(noise) :], {"b", "i", "f"})
