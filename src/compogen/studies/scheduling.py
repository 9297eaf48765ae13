"""Runs tasks after those that they need, in a pool of processes. A failure costs only what depends on it."""

import os
import pickle
import queue
import shutil
import subprocess
import sys
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Protocol

from compogen.studies.tasks import Task
from compogen.studies.worker import THREAD_VARIABLES, Job
from compogen.support.errors import CompogenError
from compogen.support.files import say_if_held
from compogen.support.progress import launched_processes, say
from compogen.support.registry import Source
from compogen.training.state import deferred_interrupts

NEARLY_FULL = 2**20  # bytes free


class Ended(NamedTuple):
    job: Job
    cause: str  # what to say if it left neither a result nor an error
    log: Path


class Fault(NamedTuple):
    cause: str
    log: Path


class Pool(Protocol):
    capacity: int

    def submit(self, jobs: list[Job]) -> None: ...

    def wait(self) -> list[Ended]:
        """Return within a moment, with any jobs that have ended."""

    def close(self) -> None:
        """Stop whatever still runs."""


def unfinished(tasks: Iterable[Task], store: Path) -> dict[str, Task]:
    """By key, each after its needs. What only finished tasks need is left out, so their data may be deleted."""
    found: dict[str, Task] = {}

    def visit(task: Task) -> None:
        if task.key not in found and not task.done(store):
            for need in task.needs:
                visit(need)
            found[task.key] = task

    for task in tasks:
        visit(task)
    return found


def _cause_of_failure(job: Job, otherwise: str) -> str:
    if job.file("error").exists():
        return job.file("error").read_text("utf-8")
    if shutil.disk_usage(job.store).free < NEARLY_FULL:  # it had no room even to say so
        return f"The disk of {job.store} is full. Free some space, and run the same command again."
    return otherwise


def run_tasks(
    tasks: dict[str, Task],
    store: Path,
    device: str,
    pool: Pool,
    faults: dict[str, Fault],
    on_progress: Callable[[set[str]], None],
    sources: tuple[Source, ...] = (),
) -> None:
    """Add failures to `faults`, and call `on_progress` with the keys still open. Ctrl-C and SIGTERM stop the pool.

    Each job first loads `sources`, the user's own code.
    """
    if launched_processes() > 1:  # its workers would each wait to be joined by the others
        raise CompogenError("A study starts its own processes. Run it without a launcher, and with WORLD_SIZE unset.")
    for folder in "logs", "locks":
        (store / folder).mkdir(parents=True, exist_ok=True)
    needs = {key: [need.key for need in task.needs] for key, task in tasks.items()}
    folders = {key: task.folder for key, task in tasks.items()}
    waiting, running, changed = dict(tasks), set[str](), True

    with deferred_interrupts(True) as interrupted:
        try:
            while waiting or running:
                if changed:
                    starting, busy = [], {folders[key] for key in running}
                    for key in list(waiting):
                        if failed := [need for need in needs[key] if need in faults]:
                            faults[key] = faults[failed[0]]
                            del waiting[key]
                            continue
                        blocked = folders[key] in busy or any(need in waiting or need in running for need in needs[key])
                        if not blocked and len(running) < pool.capacity:
                            starting.append(Job(waiting.pop(key), store, device, sources))
                            starting[-1].file("error").unlink(missing_ok=True)
                            running.add(key)
                            busy.add(folders[key])
                    for job in starting:
                        say_if_held(job.lock, store / job.task.folder)
                    if starting:
                        pool.submit(starting)
                    on_progress(running | waiting.keys())
                ended = pool.wait() if running else []
                if interrupted.is_set():
                    raise KeyboardInterrupt
                for job, cause, log in ended:
                    key = job.task.key
                    running.remove(key)
                    if not job.task.done(store):
                        faults[key] = Fault(_cause_of_failure(job, cause), log)
                    count = f"[{len(tasks) - len(waiting) - len(running)}/{len(tasks)}]"
                    say(f"{count} {key}: {f'FAILED. {faults[key].cause}' if key in faults else 'done'}")
                changed = bool(ended)
        finally:
            pool.close()


# A pool of processes with one thread each. `ProcessPoolExecutor` would lose every running task when one process is
# killed for memory, and would run again the script of a user who has no `__main__` guard.
Process = subprocess.Popen[bytes]
SECONDS_TO_SAVE = 120


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class LocalPool:
    def __init__(self, workers: int) -> None:
        self.capacity = workers
        self._processes: list[Process] = []
        self._idle: list[Process] = []
        self._ended: queue.SimpleQueue[tuple[Process, Job, bool]] = queue.SimpleQueue()

    def _start(self) -> Process:
        environment = os.environ | dict.fromkeys(THREAD_VARIABLES, "1")
        # -P keeps the files of the current folder from being imported in place of a package.
        command = [sys.executable, "-P", "-u", "-m", "compogen.studies.worker"]
        self._processes.append(
            subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment)
        )
        return self._processes[-1]

    def submit(self, jobs: list[Job]) -> None:
        for job in jobs:
            self._idle = [process for process in self._idle if process.poll() is None]
            process = self._idle.pop() if self._idle else self._start()
            threading.Thread(target=self._hand_over, args=(process, job), daemon=True).start()

    def _hand_over(self, process: Process, job: Job) -> None:
        assert process.stdin and process.stdout
        answered = False
        with suppress(OSError, ValueError):  # the process is gone, or the pool is closing
            process.stdin.write(pickle.dumps(job))
            process.stdin.flush()
            answered = bool(process.stdout.readline())
        self._ended.put((process, job, answered))

    def wait(self) -> list[Ended]:
        try:
            process, job, alive = self._ended.get(timeout=0.2)
        except queue.Empty:
            return []
        if alive:
            self._idle.append(process)
            return [Ended(job, "It wrote no result.", job.file("log"))]
        status = process.wait()
        cause = f"was killed by signal {-status}, perhaps for memory" if status < 0 else f"exited with status {status}"
        return [Ended(job, f"Its process {cause}.", job.file("log"))]

    def close(self) -> None:
        """Training saves its state when it is asked to stop."""
        for process in self._processes:
            process.terminate()
        for process in self._processes:
            with suppress(subprocess.TimeoutExpired):
                process.wait(SECONDS_TO_SAVE)
            process.kill()
            with suppress(OSError), process:  # closes its pipes
                pass
