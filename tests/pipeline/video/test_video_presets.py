from itertools import product

import pytest
import torch

import compogen
from compogen import CompogenError
from compogen.pipeline.opening import ModelRun
from compogen.pipeline.stages import configure
from compogen.worlds import make
from tests.presets import VIDEO_PRESETS

CPU = torch.device("cpu")


@pytest.mark.parametrize("markov", [True, False])
@pytest.mark.parametrize("preset", [preset for preset in VIDEO_PRESETS if preset != "layered-dynamics"])
def test_every_preset_trains_a_step_saves_and_reloads(preset, markov, grid, footage, tmp_path):
    data = grid if markov else footage(size=(20, 24, 6), continuous=True)
    settings, frozen = {"training.batch": 4}, preset.endswith("slot-decoder")
    if frozen:
        compogen.train("cwm", data, tmp_path / "cwm", steps=1, settings=settings)
        settings["frozen"] = tmp_path / "cwm"
    compogen.train(preset, data, tmp_path / "run", steps=1, settings=settings)

    model, untrained = compogen.load(tmp_path / "run"), ModelRun(tmp_path / "run").untrained(CPU)
    for name, part in model.network.named_children():
        pairs = list(zip(part.parameters(), untrained.network.get_submodule(name).parameters(), strict=True))
        assert not pairs or any(not now.equal(before) for now, before in pairs), name
    latents = model.encode(data.frames[:3])
    assert latents.isfinite().all() and latents.equal(compogen.load(tmp_path / "run").encode(data.frames[:3]))
    if not frozen:
        assert model.is_published == (preset.startswith("paper-p-") or preset == "cswm")
    else:
        assert latents.equal(compogen.load(tmp_path / "cwm").encode(data.frames[:3]))
    if model.has_dynamics:
        assert (model.config.dynamics.kind == "transformer") != markov
        assert model.rollout(data.frames[:2], data.actions[:4]).shape == (3, *latents.shape[1:])
    if model.network.decoder is not None:
        assert model.decode(latents).shape == (3, *model.size, data.frames.shape[3])


@pytest.mark.parametrize("preset", ["paper-p-seq-ae", "cswm"])
def test_a_smooth_model_has_no_relu_and_is_named_ours(preset, grid, tmp_path):
    settings = {"training.batch": 4, "smooth": True, "resolution": 20, "encoder.hidden": 8}
    compogen.train(preset, grid, tmp_path / "run", steps=1, settings=settings)
    model = compogen.load(tmp_path / "run")
    kinds = {type(module) for module in model.network.modules()}
    assert torch.nn.SiLU in kinds and torch.nn.ReLU not in kinds
    assert not model.is_published


def test_a_sequential_autoencoder_has_our_aids_only_where_one_frame_settles_the_next(grid, footage, tmp_path):
    orbits = make("three-body", tmp_path / "data", size=3, held_out=2, pairs=0)
    for preset, data in product(("seq-ae", "paper-p-seq-ae"), (orbits, grid, footage())):
        config = configure(preset, data, 0, None, {})
        assert bool(config.loss.detached) == config.dynamics.batch_norm == (preset == "seq-ae" and data is orbits)
    compogen.train("seq-ae", orbits, tmp_path / "one clip", steps=1, settings={"training.batch": 1})
    assert not compogen.load(tmp_path / "one clip").config.dynamics.batch_norm
    small = {"training.batch": 4, "resolution": 20, "encoder.hidden": 8}
    for name, value in ("loss.detached", 1), ("dynamics.batch_norm", True):
        compogen.train("paper-p-seq-ae", orbits, tmp_path / name, steps=1, settings=small | {name: value})
        model = compogen.load(tmp_path / name)
        assert not model.is_published
        assert model.rollout(orbits.frames[:1], steps=2).isfinite().all()


def test_the_papers_sizes_follow_the_data(grid, footage):
    on_grid, movi = (configure("paper-p-cwm", data, 0, None, {}) for data in (grid, footage()))
    assert (on_grid.dim, on_grid.loss.margin, on_grid.training.batch, on_grid.window) == (50, 1, 512, 2)
    assert (on_grid.loss.anchor, on_grid.encoder.batch_norm) == ("prediction", False)
    assert on_grid.training.steps == 782  # 100 epochs of 4,000 transitions
    cswm = configure("paper-p-cswm", grid, 0, None, {})
    assert (cswm.training.batch * (cswm.window - 1), cswm.training.steps) == (1024, 391)
    assert (movi.dim, movi.loss.margin, movi.training.batch, movi.dynamics.context) == (500, 100, 1024, 4)
    assert [configure(preset, grid, 0, None, {}).slots for preset in ("cswm", "slot-attention")] == [5, 6]


@pytest.mark.parametrize(("world", "kernel"), [("shapes", 10), ("habitats", 10), ("cubes", 5), ("three-body", 5)])
def test_cswm_sees_whole_cells_where_objects_move_between_them(world, kernel, tmp_path):
    data = make(world, tmp_path / "data", size=3, held_out=2, pairs=0)
    data.manifest["provenance"].clear()
    assert configure("cswm", data, 0, None, {}).encoder.layers[0][1] == kernel


def test_layers_can_be_given_as_text(grid):
    assert configure("cwm", grid, 0, None, {"encoder.layers": "[[8, 4, 2, 1]]"}).encoder.layers == ((8, 4, 2, 1),)


@pytest.mark.parametrize(
    ("preset", "settings", "cause"),
    [
        ("layered", {}, "no preset for videos"),
        ("cwm", {"horizon": 5}, r"clip-4\.mp4.* has 5 frames.*--horizon 4"),
        ("cwm", {"dynamics.context": 9}, "--dynamics.context 8"),
        ("cwm", {"dynamics.kind": "mlp", "window": 10}, "--window 9"),
        ("cwm", {"encoder.layers": "[[8, 40, 1, 0]]"}, "too small"),
        ("cwm", {"encoder.layers": "[[8, 4"}, "encoder.layers"),
        ("crl", {"training.batch": 1}, "negatives"),
        ("seq-ae", {"training.batch": 1, "dynamics.batch_norm": True}, "training.batch of 2"),
        ("slot-attention", {"decoder.output": "[2, 4]"}, "smaller than its stride"),
        ("slot-decoder", {}, "--frozen RUN"),
        ("slot-decoder", {"frozen": "nowhere"}, "does not exist"),
    ],
)
def test_a_mistake_is_named_and_leaves_no_run(preset, settings, cause, footage, tmp_path):
    with pytest.raises(CompogenError, match=cause):
        compogen.train(preset, footage(), tmp_path / "run", settings=settings)
    assert not (tmp_path / "run").exists()


def test_only_a_cwm_of_the_same_data_can_be_frozen(grid, footage, tmp_path):
    for preset in "cwm", "ae":
        compogen.train(preset, grid, tmp_path / preset, steps=1)
    for data, settings, cause in [
        (grid, {"frozen": tmp_path / "ae"}, "not a finished CWM"),
        (footage(), {"frozen": tmp_path / "cwm"}, "was not trained on"),
        (grid, {"frozen": tmp_path / "cwm", "dim": 3}, "dim cannot be set"),
    ]:
        with pytest.raises(CompogenError, match=cause):
            compogen.train("slot-decoder", data, tmp_path / "run", settings=settings)
