"""A family in one outside file, through the same commands as the built-in ones."""

import json
import signal
import sys
from pathlib import Path

import pytest
import torch

import compogen
from compogen import CompogenError
from compogen.cli.main import main
from compogen.support.registry import load_code
from compogen.training.capture import Graph

EXAMPLE = Path(__file__).parents[2] / "examples" / "your_own_family.py"
QUICK = {"hidden": 8, "readout_steps": 5, "search.steps": 2, "search.prototypes": 4, "theory_images": 0}


def test_the_example_is_short():
    assert len(EXAMPLE.read_text().splitlines()) < 100


def test_it_resumes_to_the_same_weights_and_opens_only_with_its_code(scenes, forget, tmp_path, monkeypatch, capsys):
    load_code(EXAMPLE)
    compogen.train("my.mixture", scenes, tmp_path / "whole", steps=6, settings=QUICK)
    family, calls = sys.modules[EXAMPLE.stem].Mixture, []
    loss = family.loss

    def interrupting(model, images, done):
        is_step = len(images) == model.config.training.batch  # and not a trial of a few images
        calls.extend([done] * is_step)
        if len(calls) == 3 and is_step:
            signal.raise_signal(signal.SIGINT)
        return loss(model, images, done)

    monkeypatch.setattr(family, "loss", interrupting)
    with pytest.raises(KeyboardInterrupt):
        compogen.train("my.mixture", scenes, tmp_path / "broken", steps=6, settings=QUICK)
    compogen.train("my.mixture", scenes, tmp_path / "broken", steps=6, settings=QUICK)
    assert len(calls) == 6
    assert (tmp_path / "whole/train.safetensors").read_bytes() == (tmp_path / "broken/train.safetensors").read_bytes()

    forget()
    export = ["export", str(tmp_path / "whole"), "--out", str(tmp_path / "slots"), "--split", "val"]
    with pytest.raises(SystemExit):
        main(export)
    assert "family 'my.mixture' is not built in" in capsys.readouterr().err
    main([*export, "--code", str(EXAMPLE)])
    assert (tmp_path / "slots" / "masks.npy").exists()

    for old, new, cause in (
        ("crispness", "edge", "settings .* have changed"),
        ("4, stride", "2, stride", "as it is now"),
    ):
        forget()
        (changed := tmp_path / f"changed{len(new)}.py").write_text(EXAMPLE.read_text().replace(old, new))
        load_code(changed)
        with pytest.raises(CompogenError, match=cause):
            compogen.load(tmp_path / "whole")


@pytest.mark.parametrize(
    ("settings", "cause"), [({"kind": "x"}, "not a setting"), ({"search.pixel_share": 0.5}, "takes")]
)
def test_a_setting_that_it_cannot_honour_is_refused(settings, cause, scenes, tmp_path):
    load_code(EXAMPLE)
    with pytest.raises(CompogenError, match=cause):
        compogen.train("my.mixture", scenes, tmp_path / "run", settings=settings)


def test_a_study_varies_its_settings_replays_and_searches(scenes, inline, forget, tmp_path, monkeypatch):
    inline.before_each = forget  # so each job must bring the code, as to a new process
    model = {"preset": "my.mixture", "steps": 2, "settings": QUICK, "replay": True, "vary": {"crispness": [0, 9]}}
    grid = {"seeds": [0], "data": {"scenes": {"path": str(scenes.path)}}, "models": {"mine": model}}
    (tmp_path / "grid.yaml").write_text(json.dumps(grid))
    monkeypatch.setattr("compogen.studies.api.write_outputs", lambda *_: None)
    load_code(EXAMPLE)
    outcome = compogen.study(tmp_path / "grid.yaml", tmp_path / "out", workers=1, device="cpu")
    errors = {row["value"] for row in outcome.rows if (row["method"], row["metric"]) == ("replay+search", "mse")}
    assert (outcome.finished, outcome.failures, len(errors)) == (2, [], 4)

    for edit, finished in ("", 2), ("\nWEIGHT = 2\n", 0):
        forget()
        (tmp_path / "moved.py").write_text(EXAMPLE.read_text() + edit)
        load_code(tmp_path / "moved.py")
        assert compogen.study(tmp_path / "grid.yaml", tmp_path / "out", dry_run=True).finished == finished


def test_its_python_is_never_frozen_into_a_cuda_graph_unasked(forget, monkeypatch):
    monkeypatch.setattr("torch.cuda.Stream", lambda device: "a stream")
    monkeypatch.setattr("torch.cuda.is_current_stream_capturing", lambda: False)
    assert Graph(torch.device("cuda"), "")._stream
    load_code(EXAMPLE)
    assert not Graph(torch.device("cuda"), "")._stream
    monkeypatch.setenv("COMPOGEN_EAGER", "0")
    assert Graph(torch.device("cuda"), "")._stream


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("def loss(", "def lost(", "needs a method `loss`"),
        ("Mixture(compogen.ImageModel)", "Mixture", "subclass of compogen.ImageModel"),
        ("Config(compogen.ImageModel.Config)", "Config", "subclass of ImageModel.Config"),
        ('"my.mixture")\nclass', '"mixture")\nclass', "prefix of your own"),
        ("nn.Unflatten(1, self.shape),", "", r"latent must be a tensor \[2, 3, 40\], and is \[2, 120\]"),
        ("return Decoded(", "return (", "must return `compogen.inversion.Decoded"),
        (".square().mean() + done", ".square() + done", r"loss must be a tensor \[\]"),
        (".square().mean() + done * self.config.crispness * sharing", ".mean().detach()", "does not depend on any"),
        ("        return encoder,", "        self.head = nn.Linear(1, 1)\n        return encoder,", r"sets self\.head"),
        (".softmax(dim=1)", "", "sum to one"),
        ("hidden: int = 64", "hidden: int", "'hidden' .* needs a default"),
        ("hidden: int = 64", "steps: int = 64", "'steps' .* flag's name"),
        ("self.config.crispness", "self.config.crisp", r"AttributeError.*mine\.py, line \d+"),
    ],
)
def test_a_mistake_is_named_before_a_run_is_begun(old, new, cause, scenes, tmp_path):
    (tmp_path / "mine.py").write_text(EXAMPLE.read_text().replace(old, new))
    with pytest.raises(CompogenError, match=cause):
        load_code(tmp_path / "mine.py")
        compogen.train("my.mixture", scenes, tmp_path / "run", steps=1)
    assert not (tmp_path / "run").exists()
