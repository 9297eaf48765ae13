"""Runs commands in forked processes, and stops each at a write where none was stopped before, until one finishes.

As a program, it takes a folder and a JSON object of commands by name, in which OUT stands for the output. It writes
`NAME/whole` undisturbed and `NAME/crashed` by all those attempts, and prints how each attempt ended.
"""

import gc
import json
import os
import re
import resource
import signal
import sys
import traceback
from pathlib import Path
from unittest import mock

from safetensors.torch import load_file

from compogen import verify
from compogen.cli.main import main
from compogen.runs.folder import Run
from compogen.studies.scheduling import Ended
from compogen.training import loop

RANDOM_PART = re.compile(r"\.[0-9a-f]{8}\b")  # of a scratch folder's name
MOST_ATTEMPTS = 200


class OneAtATime:
    """A study's pool in the process that is stopped, as when the whole machine goes down."""

    capacity = 1

    def submit(self, jobs):
        (self.job,) = jobs

    def wait(self):
        self.job.perform()
        return [Ended(self.job, "No result.", self.job.file("log"))]

    def close(self):
        pass


def trap(out, passed, sprung):
    """An audit hook. It fills the disk as a file is opened, or kills the process as one is put in its place."""
    armed = True

    def hook(event, arguments):
        nonlocal armed
        writes = event == "os.rename" or (event == "open" and arguments[2] & os.O_EXCL)
        if not (armed and writes and str(out) in str(arguments[0])):
            return
        path = Path(arguments[1 if event == "os.rename" else 0])
        name = path.name if event == "os.rename" else path.name[1:].rsplit(".", 2)[0]
        # The same file is another point once there is a newer checkpoint beside it. One file of latents is enough.
        checkpoints = [one.stat().st_mtime_ns for one in path.parent.glob("[!.]*.resume.safetensors")]
        place = RANDOM_PART.sub("", f"{path.parent.name}/{name}")
        point = [event, "latents" if path.parent.name == "latents" else place, checkpoints]
        large = ("resume" in name and checkpoints) or name in ("train.safetensors", "results.json")
        if name.startswith("earlier-") or (checkpoints and name in (".before.json", "checksums.sha256")):
            return
        if point in passed or (event == "open" and not large):
            return
        armed = False
        os.write(sprung, json.dumps(point).encode())
        if event == "os.rename":
            os.kill(os.getpid(), signal.SIGKILL)
        resource.setrlimit(resource.RLIMIT_FSIZE, (400, 400))

    return hook


def attempt(command, out, passed):
    """Where it was stopped, its exit status, and its messages."""
    (points, sprung), (messages, speaking) = os.pipe(), os.pipe()
    if not (child := os.fork()):
        status = 0
        try:
            os.dup2(speaking, 1), os.dup2(speaking, 2)
            sys.addaudithook(trap(out, passed, sprung))
            main(command)
        except SystemExit as stop:
            status = stop.code
        except BaseException:
            status = 99
            traceback.print_exc()
        os._exit(status)
    os.close(sprung), os.close(speaking)
    with os.fdopen(messages) as said, os.fdopen(points) as where:
        text, point = said.read(), json.loads(where.read() or "null")
    return point, os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), text


def read_everything(out):
    for path in out.rglob("[!.]*"):
        if path.suffix == ".safetensors":
            load_file(path)
        elif path.suffix == ".json":
            json.loads(path.read_bytes())
        elif path.name == "config.yaml":
            Run(path.parent).log()
            verify(path.parent)


def crash_through(command, root):
    def writing(out):
        return [str(out) if word == "OUT" else word for word in command]

    main(writing(root / "whole"))
    gc.freeze()  # or each child would copy the whole heap as it collects
    endings = []
    while not endings or endings[-1][0]:
        endings.append(attempt(writing(root / "crashed"), root / "crashed", [ending[0] for ending in endings]))
        read_everything(root / "crashed")
        assert len(endings) < MOST_ATTEMPTS, f"Each attempt stops at a new point, such as {endings[-1][0]}."
    return endings


if __name__ == "__main__":
    loop.SECONDS_BETWEEN_SAVES, loop.STEPS_BETWEEN_LOGS = 0, 2
    mock.patch("compogen.studies.api._pool", lambda *_: OneAtATime()).start()
    # Figures are tested elsewhere, and take longer to draw than these models take to train.
    mock.patch("compogen.report.page._panels", lambda *_: []).start()
    mock.patch("compogen.studies.page.charts", lambda *_: []).start()
    found = {name: crash_through(words, Path(sys.argv[1], name)) for name, words in json.loads(sys.argv[2]).items()}
    print(json.dumps(found))
