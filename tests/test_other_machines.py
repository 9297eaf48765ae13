"""Apple's MPS has no float64, and Windows neither removes nor renames what is open. Both are imitated here."""

import os
from pathlib import Path

import psutil
import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

import compogen

CARD = torch.device("cpu", 0)


class WithoutFloat64(TorchFunctionMode):
    """Follows which tensors would be on `CARD`, and refuses double precision there."""

    def __torch_function__(self, function, types, arguments=(), options=None):
        result, name = function(*arguments, **(options or {})), function.__name__
        given = tree_leaves((arguments, options))
        places = [one for one in given if isinstance(one, torch.device) or (isinstance(one, str) and one == "cpu")]
        on_card = CARD in places if places else name != "cpu" and any(getattr(one, "on_card", 0) for one in given)
        if isinstance(result, torch.device) and on_card:
            return CARD
        if name in ("cpu", "to") and not on_card and getattr(result, "on_card", False):
            return result.clone()
        for tensor in tree_leaves(result) if on_card else ():
            if isinstance(tensor, torch.Tensor):
                if tensor.dtype == torch.float64:
                    raise TypeError(f"MPS has no float64, which `{name}` gives.")
                tensor.on_card = True
        return result


def test_the_imitation_of_mps_tells_the_two_orders_apart():
    with WithoutFloat64():
        values = torch.ones(2).to(CARD) + 1
        assert values.cpu().double().tolist() == [2, 2]
        with pytest.raises(TypeError, match="no float64"):
            values.double().cpu()


@pytest.mark.parametrize("preset", ["layered", "pretrained"])
def test_a_whole_job_needs_no_float64_on_the_device(preset, scenes, tiny, checkpoint, tmp_path, monkeypatch):
    monkeypatch.setattr("compogen.pipeline.api.write_report", lambda _: None)
    base = {"encoder.base": checkpoint("Dinov2")} if preset == "pretrained" else {}
    settings = tiny | base | {"test_images": 2, "theory_images": 1, "readout_steps": 1, "replay": {"steps": 1}}
    with WithoutFloat64():
        rows = compogen.learn(scenes, tmp_path, preset=preset, steps=1, settings=settings, device=str(CARD))
    assert "replay+search" in {row["method"] for row in rows}


@pytest.fixture
def as_on_windows(monkeypatch, tmp_path):
    """The refusals, which are raised and also listed, since a caller may hide them."""
    refusals = []

    def guarded(act):
        def guard(*paths, **options):
            process = psutil.Process()
            in_use = [
                Path(one.path) for one in process.open_files() + process.memory_maps() if str(tmp_path) in one.path
            ]
            if not options and any(file.is_relative_to(path) for file in in_use for path in paths):
                refusals.append(paths)
                raise PermissionError(f"{paths[0]} is being used by another process")
            return act(*paths, **options)

        return guard

    for name in "rename", "replace", "unlink":
        monkeypatch.setattr(os, name, guarded(getattr(os, name)))
    return refusals


@pytest.mark.skipif(not psutil.LINUX, reason="asks Linux which files are mapped")
def test_nothing_is_removed_or_renamed_while_it_is_open(as_on_windows, tiny, tmp_path):
    data = compogen.worlds.make("creatures", tmp_path / "data", size=100, resolution=8)
    compogen.train("supervised", data.path, tmp_path / "run", steps=1, settings=tiny)
    compogen.export(tmp_path / "run", tmp_path / "slots")
    assert not as_on_windows and sorted(path.name for path in tmp_path.iterdir()) == ["data", "run", "slots"]
    with pytest.raises(PermissionError):
        data.path.rename(tmp_path / "mapped")
