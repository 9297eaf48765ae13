import json
import os
import subprocess
import sys

import numpy as np
import pytest
import yaml
from PIL import Image

import compogen
from compogen.cli.main import COMMANDS, main


@pytest.fixture
def config(tiny, tmp_path):
    path = tmp_path / "tiny.yaml"
    path.write_text(yaml.safe_dump(tiny))
    return str(path)


def test_help_does_not_import_torch():
    script = f"""
import contextlib, sys
from compogen.cli.main import main
for command in ["", "data", *{list(COMMANDS)}]:
    with contextlib.suppress(SystemExit):
        main([*command.split(), "--help"])
print("torch" in sys.modules)
"""
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert "--seed" in output
    assert output.endswith("False\n")


@pytest.mark.usefixtures("no_report")
def test_the_stages_then_predict(scenes, config, tmp_path, capsys):
    run, picture = str(tmp_path / "run"), tmp_path / "new.png"
    main(["train", "layered", "--data", str(scenes.path), "--out", run, "--config", config, "--steps", "2", "--dim=13"])
    main(["replay", run])
    main(["eval", run])
    assert "replay+search (ours)" in capsys.readouterr().out

    Image.fromarray(scenes.frames[0]).resize((50, 40)).save(picture)
    main(["predict", run, str(picture), "--json", "--masks", str(tmp_path / "masks")])
    (printed,) = json.loads(capsys.readouterr().out)
    (expected,) = compogen.load(run).predict(picture)
    assert expected.latent.shape == (3, 13)
    assert printed["background"]["name"] == expected.background.name
    assert printed["mask"] == np.asarray(Image.open(tmp_path / "masks" / "new.png")).tolist() == expected.mask.tolist()

    main(["predict", run, str(picture), "--masks", str(tmp_path / "coco"), "--coco"])
    (image,) = json.loads((tmp_path / "coco/coco.json").read_text())["images"]
    unpadded = Image.fromarray(expected.mask[1:14]).resize((50, 40), Image.Resampling.NEAREST)
    assert (image["width"], image["height"]) == (50, 40)
    assert np.array_equal(Image.open(tmp_path / "coco/new.png"), unpadded)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("lern", "Did you mean 'learn'"),
        ("learn missing --out OUT", "missing does not exist"),
        ("learn DATA --out OUT --slot 4", "Did you mean 'slots'"),
        ("learn DATA --out OUT --device tpu", "--device cpu"),
        ("train layerd --data DATA --out OUT", "Did you mean 'layered'"),
        ("demo --out OUT --world creature", "Did you mean 'creatures'"),
        ("eval DATA", "not a compogen run"),
    ],
)
def test_a_mistake_is_a_message_and_leaves_nothing(scenes, tmp_path, capsys, line, message):
    paths = {"DATA": str(scenes.path), "OUT": str(tmp_path / "out")}
    with pytest.raises(SystemExit) as stopped:
        main([paths.get(word, word) for word in line.split()])
    assert stopped.value.code == 1
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_a_killed_run_resumes_to_the_same_weights_and_is_locked_meanwhile(scenes, config, tmp_path, capsys):
    def command(out):
        return ["train", "layered", "--data", str(scenes.path), "--out", str(out), "--config", config, "--steps", "30"]

    run = tmp_path / "killed"
    script = """
import signal, sys, torch
from compogen.cli.main import main
from compogen.training import loop
torch.set_num_threads(1)
loop.SECONDS_BETWEEN_SAVES = 0
take = loop.Step.__call__
loop.Step.__call__ = lambda self, step: signal.raise_signal(signal.SIGSTOP) if step == 27 else take(self, step)
main(sys.argv[1:])
"""
    with subprocess.Popen([sys.executable, "-c", script, *command(run)]) as process:
        try:
            assert os.WIFSTOPPED(os.waitpid(process.pid, os.WUNTRACED)[1])
            assert (run / "train.resume.safetensors").exists()
            with pytest.raises(SystemExit):
                main(command(run))
            assert "Another command is writing" in capsys.readouterr().err
        finally:
            process.kill()
    assert not (run / "train.safetensors").exists()

    main(command(run))
    main(command(tmp_path / "whole"))
    for name in ("train.safetensors", "log.jsonl"):
        assert (run / name).read_bytes() == (tmp_path / "whole" / name).read_bytes()


def test_opening_a_run_does_not_import_sklearn():
    code = "import sys, compogen.pipeline.api; sys.exit('sklearn' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
