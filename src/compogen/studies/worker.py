"""Does one task, wherever it was sent. As a program, it is a process of the local pool."""

import os
import pickle
import signal
import threading
import traceback
from dataclasses import dataclass
from pathlib import Path
from queue import SimpleQueue

from filelock import FileLock

from compogen.studies.tasks import Task
from compogen.support.errors import CompogenError
from compogen.support.files import write_atomically
from compogen.support.memory import keep_freed_memory, needing_memory
from compogen.support.registry import Source

THREAD_VARIABLES = "OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"


@dataclass(frozen=True)
class Job:
    task: Task
    store: Path
    device: str
    sources: tuple[Source, ...] = ()  # the user's own code, which is loaded first

    def file(self, suffix: str) -> Path:
        """Its `log`, its `error`, or the number of its job in `slurm`."""
        return self.store / "logs" / f"{self.task.key}.{suffix}"

    @property
    def lock(self) -> Path:
        return self.store / "locks" / self.task.folder.name

    def perform(self) -> bool:
        """Whether it succeeded. If another command is at work in the task's folder, this waits for it."""
        keep_freed_memory()
        try:
            for source in self.sources:
                source.load()
            with FileLock(self.lock), needing_memory():
                if not self.task.done(self.store):
                    self.task.run(self.store, self.device)
        except Exception as error:
            traceback.print_exc()
            cause = str(error) if isinstance(error, CompogenError) else f"{type(error).__name__}: {error}"
            write_atomically(self.file("error"), cause)
            return False
        return True


def _listen(jobs: SimpleQueue[Job | None]) -> None:
    """Stdin closes when the study's process ends, however it ends. The job at hand then saves and stops."""
    try:
        requests = os.fdopen(0, "rb")
        while requests.peek(1):
            jobs.put(pickle.load(requests))
    except Exception:
        traceback.print_exc()
    finally:
        jobs.put(None)
        os.kill(os.getpid(), signal.SIGTERM)


def serve() -> None:
    """Take pickled jobs from stdin, and answer each with a line. A failure may spoil a device, so it is the last."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    answers = os.fdopen(os.dup(1), "wb", buffering=0)
    jobs: SimpleQueue[Job | None] = SimpleQueue()
    threading.Thread(target=_listen, args=(jobs,), daemon=True).start()
    while job := jobs.get():
        with job.file("log").open("ab") as log:
            os.dup2(log.fileno(), 1)
            os.dup2(log.fileno(), 2)
        if not job.perform():
            raise SystemExit(1)
        answers.write(b"\n")


if __name__ == "__main__":
    try:
        serve()
    except KeyboardInterrupt:
        raise SystemExit(130) from None
