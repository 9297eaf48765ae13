"""`predict` with the models of small frames."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image

import compogen
from compogen.cli.main import main
from compogen.pipeline.predicting import forecast_files


def saved(folder, frames):
    folder.mkdir()
    for time, frame in enumerate(frames):
        Image.fromarray(frame).save(folder / f"{time}.png")
    return folder


def trained(preset, data, run):
    compogen.train(preset, data, run, steps=1, settings={"training.batch": 2}, device="cpu")
    return compogen.load(run, device="cpu")


def test_a_run_with_actions_rolls_out_those_that_it_is_given(grid, tmp_path, capsys):
    model, clip = trained("cwm", grid, tmp_path / "run"), saved(tmp_path / "clip", grid.frames[:3])
    main(["predict", str(tmp_path / "run"), str(clip), "--json", "--actions", "3 0"])
    (found,) = json.loads(capsys.readouterr().out)
    assert_allclose(found["latents"], model.encode(grid.frames[:3]), atol=1e-5)
    assert_allclose(found["latent_rollout"], model.rollout(grid.frames[2:3], [3, 0]), atol=1e-5)
    main(["predict", str(tmp_path / "run"), str(clip)])
    assert "3 frames, 0 tracks, and no roll-out" in capsys.readouterr().out
    for masks, actions, message in [
        (None, "up", "whole number"),
        (None, "99", "0 to 19"),
        (tmp_path / "m", None, "masks"),
    ]:
        with pytest.raises(compogen.CompogenError, match=message):
            list(forecast_files(tmp_path / "run", [clip], masks, actions, "cpu"))


def test_pictures_are_stacked_as_in_training(footage, tmp_path):
    data = footage(size=(24, 24, 6))
    model, pictures = trained("seq-ae", data, tmp_path / "run"), data.frames[:6, ..., :3]
    found, stacked = model.predict(saved(tmp_path / "clip", pictures)), np.concatenate([pictures[:-1], pictures[1:]], 3)
    assert_allclose(found.latent_rollout, model.rollout(stacked), atol=1e-5)
    assert len(found.draw()) == 3


def test_masks_have_the_size_of_the_video(grid, tmp_path):
    trained("slot-attention", grid, tmp_path / "run")
    clip = saved(tmp_path / "clip", grid.frames[:2, :10].repeat(3, axis=1).repeat(3, axis=2))
    ((_, found),) = forecast_files(tmp_path / "run", [clip], tmp_path / "out", None, "cpu")
    mask = np.asarray(Image.open(tmp_path / "out" / "clip" / "00001.png"))
    assert mask.shape == (30, 60) and {one.slot for one in found.tracks if 1 in one.frames} == set(mask.flat)
