"""Two real processes on loopback, against one."""

import json
import os
import shutil
import socket
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch
from safetensors.torch import load_file

import compogen
from compogen import CompogenError
from compogen.data import import_dataset
from compogen.runs.folder import Run
from compogen.worlds.video.grid import shapes
from compogen.worlds.video.world import write_world
from tests.training import launched_jobs as jobs


def launch(*arguments, cache):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    # --multi_gpu is what makes accelerate start the processes itself, even where there is no GPU.
    options = f"--multi_gpu --num_processes 2 --main_process_ip 127.0.0.1 --main_process_port {port}"
    command = [sys.executable, "-m", "accelerate.commands.launch", *options.split(), *map(str, arguments)]
    loopback = {"GLOO_SOCKET_IFNAME": socket.if_indextoname(1), "OMP_NUM_THREADS": "1"}
    subprocess.run(command, env=os.environ | loopback | {"COMPOGEN_CACHE": str(cache)}, check=True, timeout=600)


@pytest.fixture(scope="module")
def launched(scenes, tiny, snapshots, small_photo, tmp_path_factory):
    pytest.importorskip("accelerate")
    torch.set_num_threads(1)
    root = tmp_path_factory.mktemp("launched")
    one, two = root / "one", root / "two"
    videos = write_world(shapes(20), root / "videos", size=6, held_out=5, pairs=0).path
    replaying = {"replay": {"steps": jobs.STEPS, "learning_rate": jobs.RATE, "batch": 4, "real": 6}}
    replaying["layers.overlaps"] = True
    settings = tiny | replaying | {"theory_images": 0, "test_images": 17, "training.clip": None}
    compogen.train("layered", scenes, one / "scored", steps=10, settings=settings)
    for copy in one / "replayed", two / "replayed", two / "scored":
        shutil.copytree(one / "scored", copy)
    files, data = [str(snapshots / f"{number}.png") for number in range(5)], import_dataset(snapshots, root / "photos")
    photographs = {"files": files, "data": str(data.path), "settings": small_photo}
    launch(jobs.__file__, scenes.path, videos, json.dumps(tiny), two, json.dumps(photographs), cache=root / "cache")
    reports = [torch.load(root / f"report-{rank}") for rank in (0, 1)]
    return SimpleNamespace(one=one, two=two, videos=videos, reports=reports, photographs=photographs)


def test_two_processes_take_the_gradients_of_one(launched, scenes, tiny):
    alone = jobs.train_all(scenes, launched.videos, tiny, launched.one)
    alone["replay"] = jobs.replay(launched.one / "replayed")
    for name, expected in alone.items():
        first, second = (report["gradients"][name] for report in launched.reports)
        assert len(expected) >= jobs.STEPS
        for wanted, found, other in zip(expected, first, second, strict=True):
            assert (found - wanted).norm() < 1e-4 * wanted.norm(), name
            assert found.equal(other), name
    assert [report["clips"] for report in launched.reports] == [{2}, {2}], "each takes half of a batch of 4"
    # This covers the running statistics of batch normalisation.
    torch.testing.assert_close(*(load_file(out / "cwm" / "train.safetensors") for out in (launched.one, launched.two)))


@pytest.mark.usefixtures("no_report")
def test_evaluation_divides_the_images_and_counts_each_once(launched):
    rows, inferred = jobs.evaluate(launched.one / "scored")
    first, second = launched.reports
    assert first["rows"] == second["rows"] == rows
    assert {row["n"] for row in rows if row["metric"] == "accuracy"} == {17}
    assert (inferred, first["inferred"], second["inferred"]) == (4 * [7, 7, 3], 4 * [7, 3], 4 * [7])
    assert first["video rows"] == second["video rows"]
    assert first["video rows"] == compogen.evaluate(launched.two / "stopped")


@pytest.mark.usefixtures("no_report")
def test_photographs_are_divided_and_give_the_same_rows_and_files(launched):
    rows, learning, _ = jobs.on_photographs(out=launched.one, **launched.photographs)
    first, second = (report["photographs"] for report in launched.reports)
    assert first[0] == second[0] == rows
    assert max(first[1], second[1]) < 0.6 * learning and (first[2], second[2]) == (3, 2)
    one, two = (
        {path.relative_to(out): path.read_bytes() for path in out.glob("masks/**/*.*")}
        for out in (launched.one, launched.two)
    )
    assert one == two and len(one) == 12 + 6 + 11  # with the two exports


def test_only_the_first_process_writes(launched):
    first, second = launched.reports
    assert any("report.html" in name for name in first["written"])
    assert second["written"] == []


def test_a_signal_to_one_process_stops_and_saves_both(launched):
    assert [report["resumed steps"] for report in launched.reports] == [3, 3]
    stopped, unbroken = (launched.two / name / "train.safetensors" for name in ("stopped", "unbroken"))
    assert stopped.read_bytes() == unbroken.read_bytes()


def test_one_process_resumes_what_two_began(launched):
    with jobs.gradients() as steps:
        compogen.train("cwm", launched.videos, launched.two / "for-one", steps=6, settings=jobs.VIDEO, device="cpu")
    alone, together = (Run(launched.two / name).log()[-1]["loss"] for name in ("for-one", "stopped"))
    assert len(steps) == 3
    assert alone == pytest.approx(together, rel=1e-3)


def test_a_refusal_reaches_every_process(launched):
    assert all("holds a run with other settings" in report["refusal"] for report in launched.reports)


def test_without_accelerate_a_launch_names_the_extra(scenes, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "accelerate", None)
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("RANK", "0")
    with pytest.raises(CompogenError, match=r"\[cluster\]"):
        compogen.train("layered", scenes, tmp_path / "run")
    with pytest.raises(CompogenError, match="cannot share the device"):
        compogen.train("layered", scenes, tmp_path / "run", device="cuda:1")
    assert not (tmp_path / "run").exists()
