"""Job arrays through submitit. Jobs are followed with `squeue`, which unlike `sacct` needs no accounting database."""

import shutil
import subprocess
import sys
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from compogen.studies.scheduling import Ended
from compogen.studies.worker import THREAD_VARIABLES, Job
from compogen.support.errors import CompogenError, require
from compogen.support.files import write_atomically
from compogen.support.progress import say

NAME = "compogen"
DEFAULTS = {"time": 240, "cpus_per_task": 1}
FIXED = {"job_name", "nodes", "ntasks_per_node", "stderr_to_stdout"}
WHOLE_NUMBERS = {"time", "cpus_per_task", "array_parallelism", "signal_delay_s"}
MOST_TIMEOUTS = 100
LARGEST_ARRAY = 1000  # Slurm's default limit
SECONDS_BETWEEN_POLLS = 10.0


@dataclass(frozen=True)
class Requeued:
    """What a Slurm job runs. At a time limit or a pre-emption, submitit queues `checkpoint()` in its place."""

    job: Job

    def __call__(self) -> None:
        while True:
            try:
                if not self.job.perform():
                    raise RuntimeError(f"{self.job.task.key} failed")  # so that Slurm records a failure too
                return
            except KeyboardInterrupt:
                # Training has saved on SIGTERM. Exiting now would miss the signal that asks for a requeue.
                continue

    def checkpoint(self) -> Any:
        return require("submitit", "cluster", "Slurm").helpers.DelayedSubmission(self)


class SlurmPool:
    capacity = sys.maxsize

    def __init__(self, store: Path, options: Mapping[str, Any]) -> None:
        submitit = require("submitit", "cluster", "--executor slurm")
        if absent := [command for command in ("sbatch", "srun", "squeue", "scancel") if not shutil.which(command)]:
            raise CompogenError(
                f"There is no `{absent[0]}` here. Run this on a Slurm login node, or use --executor local."
            )
        self._folder = store / "slurm"
        self._executor = submitit.SlurmExecutor(self._folder, max_num_timeout=MOST_TIMEOUTS)
        self._refusal = submitit.core.utils.FailedJobError, submitit.core.utils.FailedSubmissionError
        try:
            self._executor.update_parameters(**_parameters(options))
        except (ValueError, TypeError) as error:
            raise CompogenError(f"Bad Slurm option. {error}") from None
        self._jobs: dict[str, Job] = {}
        self._gone: set[str] = set()
        self._polled_at = time.monotonic()

    def submit(self, jobs: list[Job]) -> None:
        """Jobs that an earlier command left in the queue are followed, and not submitted again."""
        fresh, queued = [], self._queued()
        if queued is None:
            raise CompogenError("Slurm does not answer, so nothing more was submitted. Run the same command later.")
        for job in jobs:
            if job.file("slurm").exists() and (number := job.file("slurm").read_text()) in queued:
                self._jobs[number] = job
            else:
                fresh.append(job)
        for start in range(0, len(fresh), LARGEST_ARRAY):
            part = fresh[start : start + LARGEST_ARRAY]
            try:
                submitted = self._executor.submit_array([Requeued(job) for job in part])
            except self._refusal as error:
                raise CompogenError(f"Slurm refused the jobs. Change --slurm. {error}") from None
            for job, entry in zip(part, submitted, strict=True):
                self._jobs[entry.job_id] = job
                write_atomically(job.file("slurm"), entry.job_id)
            say(f"Submitted {len(part)} as Slurm job {submitted[0].job_id.split('_')[0]}")

    def _queued(self) -> set[str] | None:
        command = ["squeue", "--me", "--all", "--array", "--noheader", "--format=%i", f"--name={NAME}"]
        answer = subprocess.run(command, capture_output=True, text=True)
        if answer.returncode:
            say(f"squeue failed: {answer.stderr.strip()}")
            return None
        return set(answer.stdout.split())

    def wait(self) -> list[Ended]:
        time.sleep(min(0.5, SECONDS_BETWEEN_POLLS))
        if time.monotonic() - self._polled_at < SECONDS_BETWEEN_POLLS:
            return []
        self._polled_at = time.monotonic()
        if (queued := self._queued()) is None:
            return []
        # A shared file system can lag, so a job that left nothing has until the next poll.
        earlier, self._gone = self._gone, self._jobs.keys() - queued
        ended, cause = [], "left the queue unfinished: it was cancelled, or ran out of memory or time."
        for number, job in list(self._jobs.items()):
            if number in self._gone and (number in earlier or job.task.done(job.store) or job.file("error").exists()):
                del self._jobs[number]
                ended.append(Ended(job, f"Slurm job {number} {cause}", self._folder / f"{number}_0_log.out"))
        return ended

    def close(self) -> None:
        """Cancel what is left. If Slurm cannot be reached, the next command finds those jobs again."""
        if self._jobs and not subprocess.run(["scancel", *self._jobs]).returncode:
            for job in self._jobs.values():
                job.file("slurm").unlink(missing_ok=True)


def _parameters(options: Mapping[str, Any]) -> dict[str, Any]:
    given: dict[str, Any] = DEFAULTS | {name.replace("-", "_"): value for name, value in options.items()}
    for name in given.keys() & FIXED:
        raise CompogenError(f"The Slurm option {name} is set by compogen. Leave it out.")
    for name in given.keys() & WHOLE_NUMBERS:
        if not str(given[name]).isdecimal() or not int(given[name]):
            unit = " of minutes" if name == "time" else ""
            raise CompogenError(f"The Slurm option {name} is {given[name]!r}. Give a whole number{unit}, from 1.")
        given[name] = int(given[name])
    setup = given.get("setup", [])
    threads = [f"export {name}={given['cpus_per_task']}" for name in THREAD_VARIABLES]
    given["setup"] = [*threads, *([setup] if isinstance(setup, str) else setup)]
    # Slurm 22.05 does not pass sbatch's count of processors on to srun.
    given.setdefault("srun_args", [f"--cpus-per-task={given['cpus_per_task']}"])
    extra = {"requeue": True, **given.get("additional_parameters", {})}
    return given | {"job_name": NAME, "stderr_to_stdout": True, "additional_parameters": extra}
