import json
import signal
import sys

import numpy as np
import pytest
import torch
from PIL import Image

import compogen
from compogen import CompogenError
from compogen.cli.main import main
from compogen.families import contrastive as family
from compogen.metrics import rank_predictions
from compogen.runs.report_content import ReportContent
from compogen.training.loop import REHEARSED

SMALL = {"encoder.hidden": 64, "dynamics.hidden": 64, "training.batch": 16}


def values(rows):
    return {(row["method"], row["metric"]): row["value"] for row in rows}


@pytest.fixture(autouse=True)
def _no_download(monkeypatch):
    monkeypatch.setitem(sys.modules, "lpips", None)


@pytest.fixture(scope="module")
def learned(grid, tmp_path_factory):
    out = tmp_path_factory.mktemp("learned") / "run"
    torch.set_num_threads(1)
    return out, compogen.learn(grid, out, steps=500, settings=SMALL)


def test_a_cwm_beats_its_baselines(learned):
    out, rows = learned
    found = values(rows)
    assert found["cwm", "mrr/10"] > max(0.9, found["no-dynamics", "mrr/10"] + 0.03, found["untrained", "mrr/10"] + 0.5)
    assert rows[0]["method"] == "cwm" and {row["split"] for row in rows} == {"test"}
    assert {row["n"] for row in rows if row["metric"].startswith("hits@1/")} == {40}
    assert [row["chance"] for row in rows if row["metric"] == "separability"] == [0.2, 0.2]
    page = (out / "report.html").read_text()
    assert all(part in page for part in ("Hits by horizon", "Object separability", "Similarity of", "40 candidates"))
    drops_one = found["cwm", "recoverability/worst"] < 0.5  # as so small a model mostly does
    assert ["leaves out an object" in warning for warning in ReportContent.read(out).warnings] == [True] * drops_one


def test_the_public_functions_give_the_stored_scores(learned, grid):
    model, starts = compogen.load(learned[0]), grid.offsets[grid.splits["id"]]
    clips = starts[:, None] + np.arange(8)
    predicted = model.rollout(grid.frames[clips[:, :1]], grid.actions[clips[:, :7]])
    first, last = model.encode(grid.frames[starts]), model.encode(grid.frames[starts + 7])
    assert rank_predictions(predicted[:, -1], last).mrr == pytest.approx(values(learned[1])["cwm", "mrr/7"])
    assert rank_predictions(first, last).mrr == pytest.approx(values(learned[1])["no-dynamics", "mrr/7"])


def test_training_never_reads_what_is_held_out(grid, blanked, tmp_path):
    blind = blanked(grid, frames=grid.offsets[40], actions=grid.offsets[40], pair_after=0, states=0)
    for name, data in ("one", grid), ("other", blind):
        compogen.train("cwm", data, tmp_path / name, steps=5, settings=SMALL)
    assert (tmp_path / "one/train.safetensors").read_bytes() == (tmp_path / "other/train.safetensors").read_bytes()


def test_an_interrupted_run_ends_with_the_same_weights(grid, tmp_path, monkeypatch):
    compogen.train("cswm", grid, tmp_path / "whole", steps=6, settings=SMALL)
    loss, calls = family.contrastive_dynamics_loss, []

    def interrupting(network, clips, settings):
        if len(clips.starts) > max(REHEARSED):
            calls.append(None)
            if len(calls) == 3:
                signal.raise_signal(signal.SIGINT)
        return loss(network, clips, settings)

    monkeypatch.setattr(family, "contrastive_dynamics_loss", interrupting)
    with pytest.raises(KeyboardInterrupt):
        compogen.train("cswm", grid, tmp_path / "broken", steps=6, settings=SMALL)
    compogen.train("cswm", grid, tmp_path / "broken", steps=6, settings=SMALL)
    assert len(calls) == 6
    assert (tmp_path / "whole/train.safetensors").read_bytes() == (tmp_path / "broken/train.safetensors").read_bytes()


@pytest.mark.usefixtures("blank_figures")
def test_a_users_videos_are_scored_and_told_what_is_missing(footage, tmp_path):
    rows = compogen.learn(footage(), tmp_path / "run", preset="seq-ae", steps=2, settings=SMALL)
    hits = next(row for row in rows if row["metric"] == "hits@1/3")
    # The shortest held-out episode has 5 frames, so 2 are seen. Episodes of 12 and 5 frames hold 3 such clips.
    assert (hits["candidates"], hits["frames_seen"]) == (3, 2)
    assert {("seq-ae", "ssim"), ("mean-frame", "psnr"), ("no-dynamics", "mse/3")} <= set(values(rows))
    notes = " ".join(ReportContent.read(tmp_path / "run").notes)
    assert all(part in notes for part in ("no separability", "no LPIPS", "left out 1 episode ", "among 3 candidates"))
    with Image.open(tmp_path / "run/figures/roll-out.gif") as film:
        assert film.n_frames == 4


@pytest.mark.usefixtures("blank_figures")
def test_a_collapsed_model_scores_nothing_and_gets_a_warning(footage, tmp_path):
    rows = compogen.learn(footage(still=True), tmp_path / "run", steps=2, settings=SMALL)
    assert values(rows)["cwm", "hits@1/3"] == 0
    assert "has collapsed" in (tmp_path / "run/report.html").read_text()


@pytest.mark.parametrize(("held_out", "note"), [((), "No episode is held out"), ((4,), "Only one clip")])
@pytest.mark.usefixtures("blank_figures")
def test_too_little_held_out_is_explained(held_out, note, footage, tmp_path):
    assert compogen.learn(footage(held_out=held_out), tmp_path / "run", steps=1, settings=SMALL) == []
    assert note in (tmp_path / "run/report.html").read_text()


@pytest.mark.usefixtures("blank_figures")
def test_slot_attention_is_scored_on_masks_and_exports_them(grid, tmp_path):
    rows = compogen.learn(grid, tmp_path / "run", preset="slot-attention", steps=1)
    found = values(rows)
    assert found["slot-attention", "mse"] < 2 * found["mean-frame", "mse"] < found["untrained", "mse"]
    assert ("slot-attention", "fg-ari") in found and (tmp_path / "run/figures/reconstructed-clips.gif").exists()
    compogen.export(tmp_path / "run", tmp_path / "arrays", split="id")
    indices, slots, masks = (np.load(tmp_path / "arrays" / f"{name}.npy") for name in ("indices", "slots", "masks"))
    assert masks.shape == (440, 20, 20) and indices[0] == grid.offsets[grid.splits["id"][0]]
    np.testing.assert_allclose(slots[-2:], compogen.load(tmp_path / "run").encode(grid.frames[indices[-2:]]), atol=1e-5)


def test_align_on_the_command_line(learned, grid, tmp_path, capsys):
    main(["train", "cswm", "--data", str(grid.path), "--out", str(tmp_path / "run"), "--steps", "1"])
    capsys.readouterr()
    main(["align", str(learned[0]), str(tmp_path / "run"), "--json"])
    found = json.loads(capsys.readouterr().out)
    assert found["frames"] == 440 and found["rsa"] < 0.9 and found["cka"] < 0.9
    itself = compogen.align(learned[0], learned[0])
    assert (itself.rsa, itself.cka) == pytest.approx((1, 1))


def test_encoding_pads_frames_as_import_does(learned, grid, tmp_path):
    wide = np.array(grid.frames[:2, 4:-4])
    for time, frame in enumerate(wide):
        Image.fromarray(frame).save(tmp_path / f"{time}.png")
    imported = compogen.data.import_dataset(tmp_path, tmp_path / "data", kind="videos", resolution=grid.resolution[0])
    model = compogen.load(learned[0])
    assert model.encode(wide).equal(model.encode(imported.frames))
    assert model.encode(torch.tensor(np.array(wide)).movedim(-1, -3) / 255).equal(model.encode(wide))


def test_mistakes_with_a_loaded_model(learned, grid):
    model, frames = compogen.load(learned[0]), grid.frames[:2]
    for call, cause in [
        (lambda: model.encode(frames * 1.0), "floats from 0 to 1"),
        (lambda: model.encode(None), "takes frames"),
        (lambda: model.rollout(frames[0], [1]), r"\[time, H, W, C\]"),
        (lambda: model.rollout(frames), r"takes actions \[2 or more\]"),
        (lambda: model.rollout(frames, [1, 2], steps=3), r"takes actions \[4\]"),
        (lambda: model.rollout(frames, [1, -1]), "from 0 to 19"),
        (lambda: model.decode(model.encode(frames)), "no decoder"),
        (lambda: compogen.replay_run(learned[0]), "only the preset layered-dynamics has replay"),
    ]:
        with pytest.raises(CompogenError, match=cause):
            call()


def test_the_inverse_loss_is_refused_without_discrete_actions(footage, tmp_path):
    with pytest.raises(CompogenError, match="needs discrete actions"):
        compogen.train("cwm", footage(continuous=True), tmp_path / "run", settings={"loss": {"inverse": 0.1}})
