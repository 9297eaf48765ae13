"""The pools, with tasks that need no torch. Slurm's commands are small scripts here."""

import importlib
import os
import pickle
import signal
import subprocess
import sys
from types import SimpleNamespace

import pytest
from filelock import FileLock

from compogen import CompogenError
from compogen.studies.scheduling import LocalPool, run_tasks, unfinished
from compogen.studies.slurm import Requeued, SlurmPool
from compogen.studies.worker import Job

CHORES = """
import os, signal, time
from dataclasses import dataclass
from pathlib import Path
from compogen.studies.tasks import Task

@dataclass(frozen=True)
class Chore(Task):
    name: str
    needs: tuple = ()
    product = "result"

    @property
    def folder(self):
        return Path(self.name)

    def run(self, store, device):
        print("working on", self.name)
        if self.name == "killed":
            os.kill(os.getpid(), signal.SIGKILL)
        if self.name == "raises":
            raise ValueError("bad luck")
        if self.name == "stopped" and not (store / "saved").exists():
            (store / "saved").touch()
            raise KeyboardInterrupt
        if self.name in ("endless", "orphaned"):
            try:
                os.kill(os.getppid(), signal.SIGTERM if self.name == "endless" else signal.SIGKILL)
                time.sleep(30)
                (store / "overran").touch()
            finally:
                (store / "saved").touch()
        assert all(need.done(store) for need in self.needs)
        (store / self.name).mkdir()
        (store / self.name / "result").write_text(os.environ.get("OMP_NUM_THREADS", ""))
"""
# `sbatch` only queues. `squeue` lists the queue, and runs it the second time that it is asked.
COMMANDS = {
    "sbatch": """n=$(( $(cat "$Q/count" 2>/dev/null || echo 0) + 1 )); echo $n >"$Q/count"; cp "$1" "$Q/$n.sh"
last=$(sed -n 's/^#SBATCH --array=0-\\([0-9]*\\).*/\\1/p' "$1")
if [ -n "$last" ]; then for i in $(seq 0 "$last"); do echo "${n}_$i"; done; else echo $n; fi >>"$Q/queue"
echo "Submitted batch job $n\"""",
    "squeue": """cat "$Q/queue"; [ -s "$Q/queue" ] || exit 0; [ -e "$Q/asked" ] || exec touch "$Q/asked"
for id in $(cat "$Q/queue"); do (
  case $id in *_*) export SLURM_ARRAY_JOB_ID=${id%_*} SLURM_ARRAY_TASK_ID=${id#*_};; esac
  SLURM_JOB_ID=$id bash "$Q/${id%_*}.sh" ) >/dev/null 2>&1
done; : >"$Q/queue"; rm "$Q/asked\"""",
    "srun": 'while [ "$1" != "$PYTHON" ]; do shift; done; exec "$@"',
    "scancel": 'echo "$@" >"$Q/cancelled"',
}


@pytest.fixture
def chore(tmp_path, monkeypatch):
    (tmp_path / "study_chores.py").write_text(CHORES)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("OMP_NUM_THREADS", "7")
    return importlib.import_module("study_chores").Chore


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    pytest.importorskip("submitit")
    folder = tmp_path / "cluster"
    folder.mkdir()
    (folder / "queue").touch()
    for name, script in COMMANDS.items():
        (folder / name).write_text(f"#!/bin/bash\n{script}\n")
        (folder / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(folder), prepend=os.pathsep)
    monkeypatch.setenv("Q", str(folder))
    monkeypatch.setenv("PYTHON", sys.executable)
    monkeypatch.setattr("compogen.studies.slurm.SECONDS_BETWEEN_POLLS", 0.01)
    return folder


def run(pool, tasks, store, sources=()):
    faults = {}
    run_tasks(unfinished(tasks, store), store, "cpu", pool, faults, lambda _: None, sources)
    return {key.split(".")[0]: fault for key, fault in faults.items()}


def test_the_local_pool_outlives_a_killed_worker(chore, tmp_path):
    last = chore("last", (chore("first"),))
    faults = run(LocalPool(2), [chore("orphan", (chore("killed"),)), chore("raises"), last], tmp_path)
    assert set(faults) == {"killed", "orphan", "raises"}
    assert "killed by signal 9" in faults["orphan"].cause
    assert faults["raises"].cause == "ValueError: bad luck"
    assert "working on raises\nTraceback" in faults["raises"].log.read_text()
    assert (tmp_path / "last" / "result").read_text() == "1"


def test_stopping_the_command_lets_its_workers_save(chore, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        run(LocalPool(1), [chore("endless"), chore("next")], tmp_path)
    assert (tmp_path / "saved").exists() and not (tmp_path / "next").exists()


def test_the_worker_of_a_killed_study_saves_and_stops(chore, tmp_path):
    script = """
import pickle, sys
from compogen.studies.scheduling import LocalPool
from compogen.studies.scheduling import run_tasks
task, store = pickle.load(sys.stdin.buffer)
run_tasks({task.key: task}, store, "cpu", LocalPool(1), {}, lambda _: None)
"""
    study = subprocess.run([sys.executable, "-c", script], input=pickle.dumps((chore("orphaned"), tmp_path)))
    assert study.returncode == -signal.SIGKILL
    with FileLock(tmp_path / "locks/orphaned"):
        assert (tmp_path / "saved").exists() and not (tmp_path / "overran").exists()


def test_a_study_says_that_it_waits_for_another(chore, tmp_path, capsys):
    task, held = chore("shared"), FileLock(tmp_path / "locks/shared")
    held.acquire()
    run_tasks({task.key: task}, tmp_path, "cpu", LocalPool(1), {}, lambda _: held.release())
    assert f"Waiting for another command, which is working in {tmp_path / 'shared'}" in capsys.readouterr().err
    assert task.done(tmp_path)


def test_slurm_runs_arrays_in_order_and_lists_failures(chore, cluster, tmp_path):
    pool = SlurmPool(tmp_path, {"partition": "gpu", "time": "30", "cpus-per-task": "2"})
    faults = run(pool, [chore("last", (chore("stopped"),)), chore("killed")], tmp_path)
    assert list(faults) == ["killed"] and "job 1_1 left the queue unfinished" in faults["killed"].cause
    assert (tmp_path / "last" / "result").read_text() == "2"
    script = (cluster / "1.sh").read_text()
    assert all(f"#SBATCH --{flag}\n" in script for flag in ("array=0-1%2", "partition=gpu", "time=30", "requeue"))


def test_slurm_jobs_are_found_again_and_cancelled(chore, cluster, tmp_path):
    (tmp_path / "logs").mkdir()
    jobs = [Job(chore(name), tmp_path, "cpu") for name in ("first", "second")]
    SlurmPool(tmp_path, {}).submit(jobs)
    later = SlurmPool(tmp_path, {})
    later.submit(jobs)
    assert (cluster / "count").read_text() == "1\n"
    later.close()
    assert (cluster / "cancelled").read_text() == "1_0 1_1\n"
    assert pickle.loads(pickle.dumps(Requeued(jobs[0]).checkpoint())).function.job == jobs[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [({"time": "1:00:00"}, "whole number of minutes"), ({"partion": "a"}, "partion"), ({"nodes": 2}, "Leave it out")],
)
def test_bad_slurm_options_are_refused(options, message, cluster, tmp_path):
    with pytest.raises(CompogenError, match=message):
        SlurmPool(tmp_path, options)


def test_a_study_under_a_launcher_is_refused(chore, tmp_path, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("RANK", "0")
    with pytest.raises(CompogenError, match="without a launcher"):
        run(LocalPool(1), [chore("first")], tmp_path)


def test_a_worker_that_leaves_no_word_on_a_full_disk_is_explained(chore, tmp_path, monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=0))
    assert "is full. Free some space" in run(LocalPool(1), [chore("killed")], tmp_path)["killed"].cause
