import shutil
from pathlib import Path

import numpy as np
import pytest
from torch import nn

import compogen
from compogen import CompogenError
from compogen.cli.main import main
from compogen.data import Dataset, import_dataset
from compogen.pipeline.stages import configure
from compogen.studies.plan import plan_study, sources_of
from compogen.studies.spec import ON_REQUEST, read_study
from compogen.support.registry import load_code
from compogen.worlds import make

# At CPU scale, then at the paper's.
RUNS = {
    "alignment": (57, 210),
    "bridge": (9, 60),
    "decoders": (32, 6),
    "dynamics": (48, 182),
    "encoders": (78, 396),
    "inversion": (36, 132),
    "reconstruction": (36, 69),
    "separability": (81, 364),
}


def built(name, scale, out):
    return plan_study(read_study(name, scale, out))


def trained(plan):
    return {cell.score.trained.key for cell in plan.cells}


@pytest.mark.parametrize("name", RUNS)
def test_every_built_in_study_expands_at_both_scales(name, tmp_path):
    cpu, paper = built(name, "cpu", tmp_path), built(name, "paper", tmp_path)
    assert (len(cpu.cells), len(paper.cells)) == RUNS[name]
    assert len({cell.score.key for cell in paper.cells}) == len(paper.cells)
    assert all(cell.score.trained.preset.startswith(("paper-", "layered-")) for cell in paper.cells)
    assert not any(cell.score.trained.preset.startswith("paper-") for cell in cpu.cells)
    assert not cpu.absent
    assert bool(paper.absent) == (name in ("encoders", "inversion", "decoders"))


def test_built_in_models_give_configs_on_real_data(scenes, tmp_path, monkeypatch):
    monkeypatch.setattr("compogen.interfaces.parts.lora_images_at_once", lambda *_: 4)  # they would ask the Hub
    monkeypatch.setattr("compogen.interfaces.parts.patch_side", lambda _: 16)
    monkeypatch.setattr("compogen.interfaces.parts.require_normalisation", lambda _: None)
    monkeypatch.setattr("compogen.interfaces.videos.VideoModel._new_network", lambda _: nn.Module())
    video, seen = make("shapes", tmp_path / "video", size=1, resolution=20), set()
    for name in RUNS:
        for cell in (*built(name, "cpu", tmp_path).cells, *built(name, "paper", tmp_path).cells):
            task, settings = cell.score.trained, cell.score.trained.settings | cell.score.later
            if task.frozen or (model := repr((task.preset, task.steps, settings))) in seen:
                continue
            seen.add(model)
            on_images = name in ("encoders", "inversion", "decoders")
            config = configure(task.preset, scenes if on_images else video, task.seed, task.steps, settings)
            assert config.preset == task.preset and task.steps in (None, config.training.steps)
    assert len(seen) > 50


def test_built_in_studies_share_their_models(tmp_path):
    names = {name: trained(built(name, "cpu", tmp_path)) for name in RUNS}
    assert len(names["alignment"] - names["dynamics"] - names["separability"]) == 3  # auto-encoders on 100 episodes
    assert len(set().union(*names.values())) == 233
    assert trained(built("inversion", "paper", tmp_path)) <= trained(built("encoders", "paper", tmp_path))


def test_a_run_is_named_by_what_decides_it(plan):
    models = {
        "a": {"preset": "cwm", "settings": {"training.learning-rate": "1e-4"}},
        "b": {"preset": "cwm", "settings": {"training": {"learning_rate": 0.0001}}},
        "c": {"preset": "cwm", "vary": {"training.learning_rate": [1e-4, 1e-3]}},
        "d": {"preset": "cwm", "settings": {"training.learning_rate": 1e-4}, "steps": 7},
    }
    keys = [cell.score.key for cell in plan(models=models, seeds=[0, 1]).cells]
    assert keys[0] == keys[1] == keys[2]
    assert len(set(keys)) == 6


@pytest.mark.parametrize(
    ("model", "fields", "message"),
    [
        ({"preset": "cwn"}, {}, "Did you mean 'cwm'"),
        ({"preset": "cwm", "step": 3}, {}, "models.m.step: There is no field 'step'. Did you mean 'steps'"),
        ("cwm", {}, "Give `field: value` lines"),
        ({"preset": "cwm", "settings": {"dims": 3}}, {}, "model 'm': There is no setting 'dims'"),
        ({"preset": "cwm", "vary": {"dim": [4, -1]}}, {}, "dim = -1"),
        ({"preset": "cwm", "vary": {"seed": [1, 2]}}, {}, "Use the field `seeds`"),
        ({"preset": "layered"}, {}, "holds videos"),
        ({"preset": "cwm", "replay": True}, {}, "only the preset layered-dynamics has replay"),
        ({"preset": "supervised", "replay": True}, {"data": {"d": {"world": "creatures"}}}, "has no decoder"),
        ({"preset": "slot-decoder"}, {}, "takes `frozen`"),
        ({"preset": "slot-decoder", "frozen": "m"}, {}, "takes `frozen`"),
        ({"preset": "cwm", "align_with": "other"}, {}, "There is no model 'other'"),
        ({"preset": "cwm", "data": "cubes"}, {}, "There is no data 'cubes'"),
        ({"preset": "cwm", "train_sizes": 2}, {}, "None of its data has the training size 2"),
        ({"preset": "cwm"}, {"seeds": [1, 1]}, "listed twice"),
        ({"preset": "cwm"}, {"data": {"d": {"world": "cube"}}}, "Did you mean 'cubes'"),
        ({"preset": "cwm"}, {"data": {"d": {}}}, "either `world` or `path`"),
        ({"preset": "cwm"}, {"data": {"d": {"world": "cubes", "size": 5, "train_sizes": 6}}}, "above `size`"),
        ({"preset": "cwm"}, {"data": {"d": {"path": "nowhere"}}}, "compogen data import"),
        ({"preset": "cwm"}, {"scales": {"paper": {}}}, "has no scale 'cpu'"),
    ],
)
def test_mistakes_are_refused_before_anything_is_written(model, fields, message, write, tmp_path):
    with pytest.raises(CompogenError, match=message):
        compogen.study(write(models={"m": model}, **fields), tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_somebody_elses_folder_is_left_alone(write, tmp_path):
    (tmp_path / "grid").mkdir()
    (tmp_path / "grid" / "results.csv").write_text("mine")
    with pytest.raises(CompogenError, match="is not a study's"):
        compogen.study(write(models={"m": {"preset": "cwm"}}), tmp_path)
    assert (tmp_path / "grid" / "results.csv").read_text() == "mine"


def test_list_and_dry_run(tmp_path, capsys):
    main(["study", "--list"])
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()] == sorted([*RUNS, *ON_REQUEST])
    main(["study", "decoders", "--scale", "paper", "--out", str(tmp_path / "out"), "--dry-run"])
    printed = capsys.readouterr()
    assert "6 runs: 0 finished, 6 left" in printed.out
    assert f"--out {tmp_path / 'out' / 'pug'} --resolution 224" in printed.err
    assert not (tmp_path / "out").exists()


def test_training_sizes_are_nested_and_leave_the_source_alone(plan, scenes, tmp_path):
    source, store = shutil.copytree(scenes.path, tmp_path / "mine"), tmp_path / "store"
    models = {"m": {"preset": "supervised"}}
    views = [
        c.score.trained.data for c in plan(data={"d": {"path": "mine", "train_sizes": [10, 50]}}, models=models).cells
    ]
    for view in views:
        view.run(store, "cpu")
    small, large = (Dataset(store / view.folder) for view in views)
    assert (len(small.splits["train"]), len(large.splits["train"])) == (10, 50)
    assert set(small.splits["train"]) < set(large.splits["train"]) < set(scenes.splits["train"])
    assert np.array_equal(small.splits["ood"], scenes.splits["ood"])
    assert Dataset(source).hash == scenes.hash

    shutil.copytree(source, tmp_path / "moved")
    (cell,) = plan(data={"d": {"path": "moved", "train_sizes": 10}}, models=models).cells
    moved = cell.score.trained.data
    assert moved.key == views[0].key and views[0].done(store) and not moved.done(store)
    moved.run(store, "cpu")
    shutil.rmtree(source)
    assert Dataset(store / moved.folder).hash == small.hash

    (cell,) = plan(data={"d": {"path": "moved", "by": "texture"}}, models=models).cells
    cell.score.trained.data.run(store, "cpu")
    assert Dataset(store / cell.score.trained.data.folder).split_rule["by"] == "texture"
    assert Dataset(tmp_path / "moved").hash == scenes.hash


def test_the_study_of_photographs_waits_for_the_users_own_and_is_not_among_all(snapshots, tmp_path):
    assert compogen.study("all", tmp_path, dry_run=True).runs == compogen.study(list(RUNS), tmp_path, dry_run=True).runs
    with pytest.raises(CompogenError, match="compogen data import"):
        compogen.study("photographs", tmp_path)
    import_dataset(snapshots, tmp_path / "photos")
    assert compogen.study("photographs", tmp_path, dry_run=True).runs == 15


def test_new_weights_and_a_users_segmenter_reach_a_study(plan, checkpoint, scenes):
    load_code(Path(__file__).parents[2] / "examples" / "your_own_segmenter.py")
    settings = {"backbone": checkpoint("Dinov2"), "segmenter": "my.plain-ground"}
    fields = {"data": {"own": {"path": str(scenes.path)}}, "models": {"m": {"preset": "photo", "settings": settings}}}
    (first,) = plan(**fields).tasks
    assert [source.file.name for source in sources_of([first])] == ["your_own_segmenter.py"]
    assert plan(**fields).tasks[0].key == first.key
    shutil.copy(Path(checkpoint("Dinov2"), "model.safetensors"), settings["backbone"])
    assert plan(**fields).tasks[0].key != first.key
