from types import SimpleNamespace

import pytest
import torch

import compogen
from compogen import CompogenError
from compogen.cli.main import main
from compogen.data import import_dataset
from compogen.support.cache import cache_files, cache_folder, cache_key, cached
from tests.damage import flip


def test_an_entry_is_computed_once_and_again_if_it_is_damaged(tmp_path):
    values = iter(range(9))

    def read():
        return int(cached(tmp_path, cache_key("a"), lambda: {"value": torch.tensor(next(values))})["value"])

    assert [read(), read()] == [0, 0]
    (entry,) = tmp_path.rglob("*.safetensors")
    entry.write_bytes(entry.read_bytes()[:-1])
    assert [read(), read()] == [1, 1]
    flip(entry)
    assert [read(), read()] == [2, 2]


def test_keys_tell_apart_how_their_sources_are_divided():
    assert len({cache_key(b"ab", b"c"), cache_key(b"a", b"bc"), cache_key(b"abc")}) == 3


def test_a_cache_that_cannot_be_written_says_how_to_move_it(tmp_path, monkeypatch):
    monkeypatch.setenv("COMPOGEN_CACHE", str(tmp_path))
    (tmp_path / "file").touch()
    with pytest.raises(CompogenError, match="COMPOGEN_CACHE"):
        cached(tmp_path / "file", "key", lambda: {"value": torch.ones(1)})


def test_the_command_gives_the_size_and_clears_only_what_is_its_own(capsys):
    root, key = cache_folder(), cache_key("another program's")
    for part in "photographs", "classifiers":
        cached(root / part, cache_key(part), lambda: {"values": torch.zeros(250_000)})
    users = (
        "thesis.tex",
        "photographs/2024/cat.jpg",
        "tracks/a.gpx",
        "features/a/lock",
        f"x/{key[:2]}/{key}.safetensors",
    )
    for name in users:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(bytes(1_000_000))
    main(["cache", "--clear"])
    assert ": 2 MB" in capsys.readouterr().out and not (root / "classifiers").exists()
    assert {path for path in root.rglob("*") if path.is_file()} == {root / name for name in users}


def test_a_run_that_would_fill_the_disk_is_refused_before_it_encodes(snapshots, small_photo, tmp_path, monkeypatch):
    data = import_dataset(snapshots, tmp_path / "data")
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=100_000))
    with pytest.raises(CompogenError, match="cache --clear"):
        compogen.train("photo", data, tmp_path / "run", settings=small_photo)
    assert not cache_files()
