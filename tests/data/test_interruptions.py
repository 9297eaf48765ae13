"""Real processes that are killed, run out of room, or share an output."""

import os
import signal
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from compogen.cli.main import main
from compogen.data import Dataset

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="uses POSIX signals and limits")

# Runs the command line after `setup`. `at` sends this process a signal just before it makes a call.
CHILD = """
import os, pathlib, resource, signal
from compogen.cli.main import main
from compogen.data.store.writer import DatasetWriter

def at(owner, name, sent):
    method = getattr(owner, name)
    def interrupted(*arguments):
        setattr(owner, name, method)
        print(flush=True)
        os.kill(os.getpid(), sent)
        return method(*arguments)
    setattr(owner, name, interrupted)

{setup}
main()
"""
COMMANDS = {"import": "data import images", "make": "data make creatures --size 100 --resolution 16"}


@pytest.fixture(params=COMMANDS)
def command(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "images").mkdir()
    for index, pixels in enumerate(np.random.default_rng(0).integers(256, size=(30, 16, 16, 3), dtype=np.uint8)):
        Image.fromarray(pixels).save(tmp_path / f"images/{index}.png")
    main([*COMMANDS[request.param].split(), "--out", "unbroken"])
    return [*COMMANDS[request.param].split(), "--out", "sets/data"]


def start(command, setup):
    arguments = [sys.executable, "-c", CHILD.format(setup=setup), *command]
    return subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def files(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def assert_whole(tmp_path):
    assert files(Dataset("sets/data").path) == files(tmp_path / "unbroken")
    assert not list(tmp_path.glob("sets/*.partial"))


@pytest.mark.parametrize("moment", ["DatasetWriter, 'end_episode'", "pathlib.Path, 'rename'"])
def test_after_a_kill_the_same_command_finishes(command, moment, tmp_path):
    with start(command, f"at({moment}, signal.SIGKILL)") as child:
        child.communicate()
    assert child.returncode == -signal.SIGKILL and not (tmp_path / "sets/data").exists()
    main(command)
    assert_whole(tmp_path)


def test_without_room_nothing_is_kept_and_the_same_command_finishes(command, tmp_path):
    with start(command, "resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))") as child:
        said = child.communicate()[1]
    assert child.returncode == 1 and "There is no room" in said and "Traceback" not in said
    assert not any(path.is_dir() for path in (tmp_path / "sets").iterdir())
    main(command)
    assert_whole(tmp_path)


def test_a_second_command_is_refused_and_spoils_nothing(command, tmp_path, capsys):
    with start(command, "at(DatasetWriter, 'end_episode', signal.SIGSTOP)") as child:
        try:
            child.stdout.readline()
            with pytest.raises(SystemExit):
                main([*command, "--seed", "1"])
        finally:
            os.waitpid(child.pid, os.WUNTRACED)
            child.send_signal(signal.SIGCONT)
        child.communicate()
    assert child.returncode == 0 and "Another command is writing sets/data" in capsys.readouterr().err
    assert_whole(tmp_path)
