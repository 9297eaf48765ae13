import json
import shutil

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from compogen import worlds
from compogen.data import Dataset, describe
from compogen.data.store.summary import preview_sheet
from compogen.support.errors import CompogenError

quick = settings(max_examples=60, derandomize=True, deadline=None, database=None)


@pytest.fixture(scope="module")
def copy(tmp_path_factory):
    whole = worlds.make("creatures", tmp_path_factory.mktemp("whole") / "data", size=100, resolution=8).path
    return lambda: shutil.copytree(whole, tmp_path_factory.mktemp("copy") / "data")


def change(path, keys, value):
    content = part = json.loads(path.read_text())
    for key in keys[:-1]:
        part = part[key]
    part[keys[-1]] = value
    path.write_text(json.dumps(content))


def works_or_is_named(folder):
    try:
        dataset = Dataset(folder)
    except CompogenError as error:
        assert str(folder) in str(error)
    else:
        assert "100 images" in describe(dataset) and preview_sheet(dataset).height


def test_a_newer_format_asks_for_an_upgrade(copy):
    change((folder := copy()) / "manifest.json", ["format"], 3)
    with pytest.raises(CompogenError, match=r"format 3, and this compogen reads formats 1 and 2\. Upgrade"):
        Dataset(folder)


@pytest.mark.parametrize(
    ("name", "spoil", "message"),
    [
        ("frames", lambda array: array.astype(np.float32), "frames.npy holds float32"),
        ("frames", lambda array: array.astype(object), "frames.npy is missing, cut short or not an array of numbers"),
        ("offsets", lambda array: array[::-1], "offsets.npy does not divide"),
        ("objects", lambda array: array + 100, "objects.npy has a class that manifest.json does not name"),
        ("masks", lambda array: array[:, 1:], "masks.npy has shape"),
    ],
)
def test_a_wrong_array_is_named(copy, name, spoil, message):
    path = (folder := copy()) / f"{name}.npy"
    np.save(path, spoil(np.load(path)))
    with pytest.raises(CompogenError, match=f"is damaged: {message}"):
        Dataset(folder)


@quick
@given(st.data(), st.sampled_from([None, -1, 1.5, 10**30, "a", [], [1], ["a"], [[0]], {}, {"a": 1}]))
def test_any_wrong_field_is_harmless_or_named(copy, data, value):
    path = (folder := copy()) / data.draw(st.sampled_from(["manifest.json", "splits.json"]))
    content = json.loads(path.read_text())
    fields = [[key, inner] for key, part in content.items() if isinstance(part, dict) for inner in part]
    change(path, data.draw(st.sampled_from([[key] for key in content] + fields)), value)
    works_or_is_named(folder)


@quick
@given(st.data(), st.integers(0, 200), st.binary(max_size=1), st.booleans())
def test_any_damaged_file_is_harmless_or_named(copy, data, at, noise, cut):
    folder = copy()
    path = folder / data.draw(st.sampled_from(sorted(file.name for file in folder.iterdir())))
    content = path.read_bytes()
    path.write_bytes(content[:at] + noise + (b"" if cut else content[at + 1 :]))
    works_or_is_named(folder)
