import errno
import os
from contextlib import nullcontext
from pathlib import Path

import pytest

import compogen
from compogen import CompogenError
from compogen.data import import_dataset
from compogen.support.files import new_folder, write_atomically


def test_two_writers_of_one_file_both_succeed_and_the_last_wins(tmp_path, monkeypatch):
    path, sync = tmp_path / "file", os.fsync

    def overtaken(descriptor):
        monkeypatch.setattr(os, "fsync", sync)
        write_atomically(path, "the quicker writer")
        assert path.read_text() == "the quicker writer"

    monkeypatch.setattr(os, "fsync", overtaken)
    write_atomically(path, "slower")
    assert {entry.name: entry.read_text() for entry in tmp_path.iterdir()} == {"file": "slower"}


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EDQUOT])
def test_a_folder_that_does_not_fit_gets_a_message_and_vanishes(tmp_path, code):
    with pytest.raises(CompogenError, match=r"no room to write .*out \("), new_folder(tmp_path / "out") as folder:
        Path(folder, "part").touch()
        raise OSError(code, os.strerror(code))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("command", ["segment", "import", "train"])
def test_an_empty_folder_is_filled_and_its_parent_is_left_alone(
    command, snapshots, small_photo, scenes, tiny, tmp_path
):
    out = tmp_path / "volume"
    out.mkdir(0o700)
    (out / "lost+found").mkdir()
    os.utime(tmp_path, ns=(0, 0))  # any entry that came or went would change that
    before = out.stat()
    if command == "segment":
        list(compogen.segment(snapshots / "0.png", out, backbone=small_photo["backbone"], fast=True))
    elif command == "import":
        import_dataset(snapshots, out, resolution=8)
    else:
        compogen.train("supervised", scenes, out, steps=1, settings=tiny)
    assert (out / {"segment": "index.csv", "import": "manifest.json", "train": "train.safetensors"}[command]).exists()
    assert (out.stat().st_ino, out.stat().st_mode, tmp_path.stat().st_mtime_ns) == (before.st_ino, before.st_mode, 0)
    assert {entry.name for entry in out.glob(".*")} <= {".lock"}


def test_an_empty_folder_stays_empty_after_a_failure(tmp_path):
    (tmp_path / ".compogen.0123abcd.partial").mkdir()  # as a kill leaves it
    with pytest.raises(KeyboardInterrupt), new_folder(tmp_path) as folder:
        (folder / "part").touch()
        raise KeyboardInterrupt
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("existed", [False, True])
@pytest.mark.parametrize("name", ["notes", "result"])
def test_finished_work_and_a_file_that_appeared_meanwhile_are_both_kept(tmp_path, existed, name):
    out = tmp_path / "out"
    if existed:
        out.mkdir()
    refusal = pytest.raises(CompogenError, match=r"is finished, and is in .*out-finished")
    with refusal if name == "result" else nullcontext(), new_folder(out) as folder:
        (folder / "result").write_text("ours")
        out.mkdir(exist_ok=True)
        (out / name).write_text("theirs")
    assert (out / name).read_text() == "theirs"
    assert sorted(path.read_text() for path in tmp_path.rglob("*") if path.is_file()) == ["ours", "theirs"]


def test_a_project_with_a_config_of_its_own_is_not_written_to(scenes, tmp_path):
    (tmp_path / "config.yaml").write_text("mine: 1")
    with pytest.raises(CompogenError, match="is not compogen's"):
        compogen.train("supervised", scenes, tmp_path)
    assert list(tmp_path.iterdir()) == [tmp_path / "config.yaml"]
