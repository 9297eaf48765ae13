import inspect
import json

import pytest
import torch

import compogen
from benchmarks import __main__ as command
from benchmarks import accuracy, cswm, decoder, frozen, measuring, paper_g, plain, searching, timed_calls
from benchmarks.bench import Bench
from benchmarks.measuring import measure
from compogen.cli.main import COMMANDS

CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def _brief(monkeypatch):
    monkeypatch.setattr(measuring, "LEAST_SECONDS", 0)
    monkeypatch.setattr(command, "product_rate", lambda _: 1e9)
    monkeypatch.setattr(decoder, "SIDE", 8)
    monkeypatch.setattr(decoder, "BATCH", 2)
    decoder._plain.cache_clear()


@pytest.fixture
def bench(tmp_path, scenes, tiny, monkeypatch):
    """Its images are `scenes`, and its image presets tiny."""
    data, training = Bench.data, Bench.training

    def small_training(self, preset, data, settings=None):
        small = {"training.batch": 16, "resolution": 20} if data.is_video else tiny
        return training(self, preset, data, small | {"training.steps": 2} | (settings or {}))

    monkeypatch.setattr(Bench, "data", lambda self, world, *_: scenes if world == "creatures" else data(self, world, 2))
    monkeypatch.setattr(Bench, "training", small_training)
    return Bench(CPU, tmp_path)


def run(capsys, *arguments):
    status = command.main([*arguments, "--json", "--device", "cpu"])
    return status, json.loads(capsys.readouterr().out)


def test_json_maps_names_to_ratios(capsys):
    status, ratios = run(capsys, "decoder-exact", "decoder-sampled")
    assert (status, list(ratios)) == (0, ["decoder-exact", "decoder-sampled"]) and min(ratios.values()) > 0


def test_unequal_results_or_a_failure_give_no_ratio_and_spare_the_rest(capsys, monkeypatch, tmp_path):
    monkeypatch.setattr(plain, "decoder_loss", lambda *parts, loss=plain.decoder_loss: 1.01 * loss(*parts))
    status, ratios = run(capsys, "decoder-exact", "search", "decoder-sampled", "--run", str(tmp_path))
    assert (status, ratios["decoder-exact"], ratios["search"]) == (1, None, None) and ratios["decoder-sampled"] > 0


def test_operations_are_counted_forward_and_backward():
    weight = torch.ones(5, 7, requires_grad=True)
    assert measure(lambda: (torch.ones(3, 5) @ weight).sum().backward(), CPU).operations == 2 * 2 * 3 * 5 * 7


def test_a_model_that_misses_the_accuracy_gets_no_ratio(bench, scenes, tiny, monkeypatch):
    monkeypatch.setattr(accuracy, "fit_readout", lambda *parts, fit=accuracy.fit_readout: fit(*parts, steps=2))
    assert accuracy.train_to_accuracy(bench).ratio is None
    compogen.train("layered", scenes, bench.folder / "run", steps=2, settings=tiny)
    assert searching.search(Bench(CPU, bench.folder, bench.folder / "run")).ratio is None


def test_ours_does_less_arithmetic_on_windows_and_on_cached_features(bench, checkpoint):
    for found in cswm.step(bench), frozen.epoch(Bench(CPU, bench.folder, base=checkpoint("Dinov2"))):
        assert 0 < found.ours.operations < found.plain.operations


def test_paper_g_has_its_four_steps(bench, monkeypatch):
    monkeypatch.setattr(paper_g, "SIDE", 16)
    monkeypatch.setattr(paper_g, "BATCH", 4)
    names = {step.name.partition(",")[0] for step in paper_g.steps(bench)}
    assert names == {"supervised", "VAE", "replay", "search"}


def test_every_command_and_public_function_is_timed():
    assert all(any(f"{job} ".startswith(f"{name} ") for job in timed_calls.JOBS) for name in COMMANDS)
    calls = " ".join([*timed_calls.JOBS.values(), *timed_calls.CALLS])
    packages = compogen, compogen.data, compogen.inversion, compogen.metrics, compogen.theory, compogen.worlds
    functions = {name for one in packages for name in one.__all__ if inspect.isfunction(getattr(one, name))}
    untimed = {name for name in functions if f".{name}(" not in calls and not name.startswith("register_")}
    assert untimed == {"lpips"}  # its weights need a download from outside the Hub
