"""Every file in examples/ is run, and what it prints is checked."""

import re
import runpy
import sys
from pathlib import Path

import pytest
from PIL import Image

# tests/segmentation runs the segmenter, through the commands that it serves.
EXAMPLES = sorted(
    path for path in (Path(__file__).parents[1] / "examples").glob("*.py") if "segmenter" not in path.name
)
ARGUMENTS = {"additive_world": ["--steps", "700"]}


def numbers(printed, label):
    (line,) = [line for line in printed.splitlines() if line.startswith(label)]
    return [float(number) for number in re.findall(r"\d+\.\d+", line)]


def check_additive_world(printed):
    encoder, free, additive = (
        numbers(printed, name) for name in ("MLP encoder", "inverted MLP decoder", "inverted additive decoder")
    )
    assert max(encoder[0], free[0], additive[0]) < 0.02, "the comparison needs every network to fit the band"
    assert additive[1] < 0.03
    assert min(encoder[1], free[1]) > 5 * additive[1]
    assert numbers(printed, "second-order interaction of the additive") == [0]
    assert numbers(printed, "second-order interaction of the MLP")[0] > 0.05
    with Image.open("additive_world.png") as plot:
        assert len(plot.convert("RGB").getcolors(2**24)) > 100


def check_invert_your_decoder(printed):
    (seen,), (unseen,) = numbers(printed, "encoder, seen"), numbers(printed, "encoder, unseen")
    assert seen < unseen / 20
    assert numbers(printed, "search, unseen")[0] < unseen / 20
    assert numbers(printed, "replay, unseen")[0] < unseen / 20


def check_audit_your_encoder(printed):
    (seen, *_), (unseen, low, high), (chance, *_) = (
        numbers(printed, label) for label in ("encoder, id", "encoder, ood", "chance, id")
    )
    assert low < unseen < high < seen
    assert seen > 5 * chance
    assert "It leans on context" in printed and "missed in" in printed
    assert not list(Path().iterdir())


def check_your_own_parts(printed):
    (seen,), (plain,) = numbers(printed, "error on id"), numbers(printed, "error of the mean image")
    assert seen < plain / 4


def check_your_own_family(printed):
    encoder, search, plain = (
        numbers(printed, f"error of {name}:")[0] for name in ("encoder", "search", "the mean image")
    )
    assert search < encoder < plain / 2
    assert Path("runs/mixture/report.html").exists()


CHECKS = {
    "additive_world": check_additive_world,
    "audit_your_encoder": check_audit_your_encoder,
    "invert_your_decoder": check_invert_your_decoder,
    "your_own_family": check_your_own_family,
    "your_own_parts": check_your_own_parts,
}


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_example_shows_what_it_claims(path, tmp_path, monkeypatch, capsys):
    assert path.stem in CHECKS, f"Add a check of what {path.name} prints to CHECKS."
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [str(path), *ARGUMENTS.get(path.stem, [])])
    runpy.run_path(str(path), run_name="__main__")
    CHECKS[path.stem](capsys.readouterr().out)


def test_every_check_has_its_example():
    assert set(CHECKS) == {path.stem for path in EXAMPLES}
