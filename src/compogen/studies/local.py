"""A pool of processes with one thread each.

`ProcessPoolExecutor` would lose every running task when one process is killed for memory, and would run again the
script of a user who has no `__main__` guard.
"""

import os
import pickle
import queue
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

from compogen.studies.scheduling import Ended
from compogen.studies.worker import THREAD_VARIABLES, Job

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
            return [Ended(job, "It wrote no result.")]
        status = process.wait()
        cause = f"was killed by signal {-status}, perhaps for memory" if status < 0 else f"exited with status {status}"
        return [Ended(job, f"Its process {cause}.")]

    def log(self, job: Job) -> Path:
        return job.file("log")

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
