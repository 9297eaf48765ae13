import errno
import os
from pathlib import Path

import pytest

from compogen import CompogenError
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
