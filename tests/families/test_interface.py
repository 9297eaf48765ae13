"""Every registered family is held to the one interface, so registering one enrols it here."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import compogen
from compogen.data import import_dataset
from compogen.data.splits.scorable import scorable
from compogen.pipeline import stages
from compogen.pipeline.opening import Job, ModelRun
from compogen.registry import BUILT_IN, family_of, presets
from compogen.runs.settings import flatten
from compogen.support.registry import SEGMENTERS, load_code
from compogen.worlds.video.grid import shapes
from compogen.worlds.video.world import write_world
from tests.extending.conftest import forget  # noqa: F401
from tests.families.tracked_dynamics.footage import OWN_TRACKS, by_colours, circling, small_settings

OUTSIDE = Path(__file__).parents[2] / "examples" / "your_own_family.py"
CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def inputs(scenes, snapshots, tiny, small_photo, tmp_path_factory):
    """By what a family sees: data, and settings of which each family takes those that it has."""
    folder = tmp_path_factory.mktemp("inputs")
    clips, small = write_world(shapes(20), folder / "clips", size=3, held_out=3, pairs=0), {"training.batch": 4}
    compogen.train("cwm", clips, folder / "cwm", steps=1, settings=small)
    images = flatten(tiny) | {"theory_images": 0, "test_images": 8}
    photos = small_photo | {"base": small_photo["backbone"], "replay.scenes": 16, "grid": 4, "decoder.hidden": 8}
    return {
        "photos": (import_dataset(snapshots, folder / "pictures"), photos),
        "small images": (scenes, images),
        "small videos": (clips, small | flatten({"images": images}) | {"horizon": 2}),
        "real videos": (circling(folder), small_settings(small_photo) | flatten(OWN_TRACKS) | {"pairs.scenes": 0}),
        "frozen": folder / "cwm",
    }


def test_each_preset_and_config_belongs_to_one_family():
    assert len(presets()) == sum(len(family.presets) for family in BUILT_IN)
    for preset, family in presets().items():
        config = family.preset_config(preset)
        assert (
            [one for one in BUILT_IN if one.kind == config.kind and one.owns(config)] == [family_of(config)] == [family]
        )


@pytest.mark.parametrize("preset", [*(next(iter(family.presets)) for family in BUILT_IN), "my.mixture"])
def test_a_family_does_all_that_it_offers_and_says_why_not_the_rest(preset, inputs, tmp_path, monkeypatch):
    monkeypatch.setitem(SEGMENTERS, "my.colours", by_colours)
    load_code(OUTSIDE)
    family = presets()[preset]
    data, offered = inputs[family.sees]
    known = flatten(family.preset_config(preset).model_dump())
    settings = {name: value for name, value in offered.items() if name in known}
    settings |= {"frozen": inputs["frozen"]} if preset in family.builds_on else {}
    compogen.train(preset, data, tmp_path / "run", steps=2, settings=settings, device="cpu")
    run = ModelRun(tmp_path / "run")
    assert run.family is family

    if reason := family.refusal(run.config, "replay"):
        with pytest.raises(compogen.CompogenError, match=re.escape(reason)):
            compogen.replay_run(run.path)
    else:
        compogen.replay_run(run.path, device="cpu")
        assert run.weights("replay").read_bytes() != run.weights("train").read_bytes()

    model = run.load(None, CPU)
    state, stored = model.state(), load_file(run.weights("train" if reason else "replay"))
    assert state.keys() == stored.keys() and all(torch.equal(state[name], stored[name]) for name in stored)

    compogen.export(run.path, tmp_path / "out", split="id", device="cpu")
    indices, slots = (np.load(tmp_path / "out" / f"{name}.npy") for name in ("indices", "slots"))
    assert np.allclose(slots[:3], model.codes(data, indices[:3]), atol=1e-4) and np.isfinite(slots).all()

    rows = stages.score(Job(run, scorable(data), CPU), "ours")
    own = {method.name for method in run.methods(published=False)}
    assert own < {row["method"] for row in rows}, "every method is scored, and beside a baseline"
    assert {(row["preset"], row["seed"]) for row in rows} == {(preset, 0)}
