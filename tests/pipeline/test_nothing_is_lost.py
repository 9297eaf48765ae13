import json
import os
import signal
import subprocess
import sys

import pytest

import compogen
from compogen.interfaces.images import ImageModel
from compogen.worlds.video.grid import shapes
from compogen.worlds.video.world import write_world
from tests.pipeline import crashing

VIDEO = {"dim": 4, "encoder.hidden": 8, "dynamics.hidden": 8, "training.batch": 2, "horizon": 1}
FEW_IMAGES = {"test_images": 4, "theory_images": 0, "replay": {"steps": 4}}


@pytest.fixture(scope="module")
def crashes(scenes, tiny, tmp_path_factory):
    root = tmp_path_factory.mktemp("crashes")
    videos = write_world(shapes(20), root / "data", size=3, held_out=3, pairs=0).path
    study = {
        "seeds": [0],
        "data": {"videos": {"path": str(videos), "train_sizes": [2]}},
        "models": {"CWM": {"preset": "cwm", "steps": 4, "settings": VIDEO}},
    }
    for name, content in ("images", tiny | FEW_IMAGES), ("videos", VIDEO), ("grid", study):
        (root / f"{name}.yaml").write_text(json.dumps(content))
    commands = {
        name: ["learn", str(data), "--out", "OUT", "--steps", "4", "--config", str(root / f"{name}.yaml")]
        for name, data in (("images", scenes.path), ("videos", videos))
    }
    commands["study"] = ["study", str(root / "grid.yaml"), "--out", "OUT"]
    on_one_core = {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}
    command = [
        sys.executable,
        crashing.__file__,
        root,
        json.dumps({n: [*c, "--device", "cpu"] for n, c in commands.items()}),
    ]
    printed = subprocess.run(command, env=os.environ | on_one_core, stdout=subprocess.PIPE, check=True).stdout
    return root, json.loads(printed.splitlines()[-1])


def results(out):
    patterns = "*.safetensors", "log.jsonl", "results.json", "*.csv"
    return {str(path.relative_to(out)): path.read_bytes() for pattern in patterns for path in out.rglob(pattern)}


@pytest.mark.parametrize(("job", "stages"), [("images", 3), ("videos", 1), ("study", 1)])
def test_kills_and_a_full_disk_at_each_write_change_no_result(crashes, job, stages):
    root, endings = crashes
    *stopped, (_, status, said) = endings[job]
    assert status == 0, said
    for (event, file, _), status, said in stopped:
        if event == "open":
            assert status == 1 and "There is no room to write" in said, (file, said)
        else:
            assert status == -signal.SIGKILL, (file, said)
    # At each stage's second checkpoint, so that the next attempt began half-way through.
    halfway = [event for (event, file, checkpoints), *_ in stopped if "resume" in file and checkpoints]
    assert halfway == stages * ["open", "os.rename"]
    assert results(root / job / "crashed") == results(root / job / "whole")
    assert not any(compogen.verify(path.parent).unchecked for path in (root / job / "crashed").rglob("config.yaml"))
    assert not [path for path in (root / job / "crashed").rglob("*.safetensors*") if path.name[0] == "."]


def test_a_signal_saves_what_evaluation_has_found(scenes, tiny, tmp_path, monkeypatch):
    compogen.train("supervised", scenes, tmp_path, steps=1, settings=tiny | {"test_images": 5})
    infer, sizes = ImageModel.infer, []

    def signalled(model, inputs, *rest):
        sizes.append(len(inputs))
        if len(sizes) == 1:
            signal.raise_signal(signal.SIGTERM)
        return infer(model, inputs, *rest)

    monkeypatch.setattr(ImageModel, "infer", signalled)
    monkeypatch.setattr("compogen.interfaces.images.BATCH_PIXELS", 3 * 16 * 16)
    monkeypatch.setattr("compogen.pipeline.api.write_report", lambda _: None)
    with pytest.raises(KeyboardInterrupt):
        compogen.evaluate(tmp_path)
    assert sizes == [3]
    rows = compogen.evaluate(tmp_path)
    assert sizes == [3, 2, 3, 2]

    for stored in (tmp_path / "latents").iterdir():
        stored.write_text("damaged")
    assert compogen.evaluate(tmp_path) == rows


def test_a_run_that_saved_nothing_takes_the_corrected_command(scenes, tiny, tmp_path):
    with pytest.raises(compogen.CompogenError, match="non-finite"):
        compogen.train("supervised", scenes, tmp_path, steps=3, settings=tiny | {"training.learning_rate": 1e30})
    compogen.train("supervised", scenes, tmp_path, steps=3, settings=tiny)
    assert compogen.load(tmp_path).config.training.learning_rate < 1 and not compogen.verify(tmp_path).unchecked
    with pytest.raises(compogen.CompogenError, match="other settings"):
        compogen.train("supervised", scenes, tmp_path, steps=4, settings=tiny)


def test_another_programs_config_is_not_taken_for_an_empty_run(scenes, tiny, tmp_path):
    (tmp_path / "config.yaml").write_text("mine: 1")
    with pytest.raises(compogen.CompogenError, match="not compogen's"):
        compogen.train("supervised", scenes, tmp_path, steps=1, settings=tiny)
    assert (tmp_path / "config.yaml").read_text() == "mine: 1"
