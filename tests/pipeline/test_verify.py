import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import compogen
from compogen import CompogenError
from compogen.cli.main import main
from tests.damage import flip


@pytest.fixture(scope="module")
def whole(scenes, tiny, tmp_path_factory):
    """A run with its dataset inside, as `demo` leaves it."""
    run = tmp_path_factory.mktemp("whole") / "run"
    shutil.copytree(scenes.path, run / "data")
    compogen.train("supervised", run / "data", run, steps=1, settings=tiny)
    return run


@pytest.fixture
def run(whole, tmp_path):
    return shutil.copytree(whole, tmp_path / "run")


@pytest.fixture
def released(tmp_path):
    shutil.unpack_archive(Path(__file__).parents[1] / "stored/format1/images.tar.xz", tmp_path, filter="data")
    return tmp_path


def test_a_flipped_bit_is_found_in_any_file(run):
    files, rng = [path for path in run.rglob("[!.]*") if path.is_file()], np.random.default_rng(0)
    found = compogen.verify(run)
    assert set(found.checked) == {path for path in files if path.name != "checksums.sha256"} and not found.unchecked
    for path in files:
        for at in 0, rng.integers(path.stat().st_size), -1:
            flip(path, at, bit := int(rng.integers(8)))
            with pytest.raises(CompogenError, match="is damaged" if "checksums" in path.name else re.escape(str(path))):
                compogen.verify(run)
            flip(path, at, bit)


def test_damaged_weights_are_refused_and_missing_ones_named(run):
    flip(run / "train.safetensors")
    with pytest.raises(CompogenError, match=r"train\.safetensors is damaged \(its checksum"):
        compogen.load(run)
    (run / "train.safetensors").unlink()
    with pytest.raises(CompogenError, match=r"train\.safetensors is missing"):
        compogen.verify(run)


def test_work_on_a_damaged_dataset_is_refused(run, tiny, tmp_path):
    compogen.train("supervised", run / "data", run, steps=1, settings=tiny)
    compogen.export(run, tmp_path / "whole", split="val")
    flip(run / "data/frames.npy")
    with pytest.raises(CompogenError, match="is damaged"):
        compogen.train("supervised", run / "data", run, steps=1, settings=tiny)
    with pytest.raises(CompogenError, match="is damaged"):
        compogen.export(run, tmp_path / "damaged", split="val")


def test_a_new_split_is_recorded(run):
    compogen.data.split(run / "data", by="texture")
    assert run / "data/splits.1.json" in compogen.verify(run).checked


def test_the_first_releases_arrays_are_checked_and_the_rest_is_listed(released, capsys):
    found = compogen.verify(released / "data")
    assert set(found.checked) == set(released.glob("data/*.npy"))
    assert set(found.unchecked) == set(released.glob("data/*.json"))
    for at in -1, 100, 21:  # a value, the header's padding, and the byte order
        flip(released / "data/objects.npy", at, 1)
        with pytest.raises(CompogenError, match=r"objects\.npy"):
            compogen.verify(released / "data")
        flip(released / "data/objects.npy", at, 1)

    main(["verify", str(released / "run")])
    assert re.search(r"^0 files are intact.*no checksum.*train\.safetensors", capsys.readouterr().out, re.DOTALL)
    weights = released / "run/train.safetensors"
    weights.write_bytes(weights.read_bytes()[:-1])
    with pytest.raises(CompogenError, match="cut short"):
        compogen.verify(released / "run")


def test_another_folder_is_not_called_intact(tmp_path):
    with pytest.raises(CompogenError, match="neither a dataset nor a run"):
        compogen.verify(tmp_path)
