"""Absurd settings are refused at once."""

import psutil
import pytest
import torch
from torch import nn

import compogen
from compogen import CompogenError
from compogen.cli.main import main
from compogen.support import memory
from compogen.training import loop
from compogen.training.batches import Batches, Rows


@pytest.fixture
def machine(monkeypatch):
    def having(size):
        for module in memory, loop:
            monkeypatch.setattr(module, "memory_limit", lambda: size)

    return having


@pytest.mark.parametrize(
    "line",
    [
        "train layered --training.batch 1e9",
        "train layered --replay.batch 1e9",
        "train cross-attention --encoder.width 1e6",
        "train cross-attention --encoder.grid 1000",
        "train unstructured --dim 1e6",
        "train layered --slots 300",
        "train layered --slots 256",  # with its spare one
        "audit facebook/dinov2-small --grid 1000",
    ],
)
def test_a_size_beyond_its_limit_is_refused(line, scenes, tmp_path, capsys):
    with pytest.raises(SystemExit):
        main([*line.split(), "--data", str(scenes.path), "--out", str(tmp_path / "run")])
    said = capsys.readouterr().err
    assert line.split()[2][2:] in said and ("less than or equal to" in said or "must not exceed 256" in said)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("world", ["creatures", "shapes"])
def test_so_is_a_world(world, tmp_path):
    with pytest.raises(CompogenError, match="10,000,000 or less"):
        compogen.worlds.make(world, tmp_path, size=10**9)


def test_a_model_is_weighed_as_it_is_built(machine):
    machine(4 * 4 * 200)
    with loop.weighing():
        nn.Linear(10, 10, bias=False)  # thrown away
        kept = [nn.Linear(10, 10, bias=False), nn.Linear(10, 10, bias=False)]
        kept[0].weight = nn.Parameter(torch.zeros(99, 99))  # as a pretrained one is put in its place
        with pytest.raises(CompogenError, match="model of this size"):
            nn.Linear(10, 11, bias=False)


def test_a_batch_is_estimated_from_small_ones_that_leave_no_trace(machine):
    model = nn.BatchNorm1d(10, affine=False)
    model.scale = nn.Parameter(torch.ones(10))
    batches = Batches([Rows(torch.rand(9, 10).numpy(), torch.device("cpu"))], 10**9, lambda _, rows: rows)
    random, needed = torch.get_rng_state(), 4 * 40 + 10**9 * 40  # the product keeps 10 floats an item

    def rehearse():
        loop.require_step_fits(model, lambda: (model(batches()) * model.scale).sum(), batches, "training")

    machine(needed)
    rehearse()
    machine(needed - 1)
    with pytest.raises(CompogenError, match=r"batch of 1,000,000,000 in training needs .* 37\.3 GiB at the least"):
        rehearse()
    assert batches.size == 10**9 and not model.running_mean.any() and torch.equal(random, torch.get_rng_state())


@pytest.mark.parametrize(
    ("changes", "cause"), [({"encoder.width": 16384}, "model of this size"), ({"training.batch": 16384}, "batch of")]
)
def test_training_that_cannot_fit_is_refused(machine, changes, cause, scenes, tiny, tmp_path):
    machine(2**26)
    with pytest.raises(CompogenError, match=cause):
        compogen.train("cross-attention", scenes, tmp_path, steps=1, settings=tiny | changes)


@pytest.mark.skipif(not psutil.LINUX, reason="sets a limit of Linux's")
def test_a_cap_on_the_process_counts():
    process, cap = psutil.Process(), memory.memory_limit() - 1
    before = process.rlimit(psutil.RLIMIT_DATA)
    process.rlimit(psutil.RLIMIT_DATA, (cap, before[1]))
    try:
        assert memory.memory_limit() == cap
    finally:
        process.rlimit(psutil.RLIMIT_DATA, before)


def test_a_refused_allocation_is_a_message_and_other_errors_stay():
    with pytest.raises(CompogenError, match="not enough memory"), memory.needing_memory():
        torch.empty(2**60, dtype=torch.uint8)
    with pytest.raises(RuntimeError), memory.needing_memory():
        torch.ones(2) @ torch.ones(3)
