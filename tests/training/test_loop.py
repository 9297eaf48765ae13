import signal
from itertools import cycle

import pytest
import torch
from torch import nn

from compogen import CompogenError
from compogen.training import loop
from compogen.training.loop import Loss, Schedule, Step, fit, orthogonalise
from compogen.training.state import Checkpoint, seeded
from tests.damage import flip


def regression(schedule, checkpoint=None, at_step=lambda step: None):
    with seeded(1):
        model = nn.Sequential(nn.Linear(16, 16), nn.Linear(16, 1))

    def loss(done):
        at_step(round(done.item() * schedule.steps))
        inputs = torch.randn(32, 16)
        return Loss((model(inputs)[:, 0] - 2 * inputs[:, 3]).square().mean(), {})

    return model, fit(model, loss, schedule, checkpoint=checkpoint)


@pytest.mark.parametrize("optimiser", ["adam", "muon"])
def test_the_loop_minimises_the_loss(optimiser):
    _, log = regression(Schedule(200, 0.02, optimiser=optimiser))
    assert log[0]["loss"] > 0.5
    assert log[-1]["loss"] < 1e-3
    assert log[-1]["step"] == 200


@pytest.mark.parametrize("optimiser", ["adam", "muon"])
def test_dead_units_leave_no_denormal_moments_and_the_same_weights(optimiser, monkeypatch):
    def trained():
        with seeded(1):
            model, inputs = nn.Linear(16, 16), torch.randn(8, 16)

        def loss(done):  # half of the units get a gradient in the first step only
            return Loss(model(inputs)[:, : 8 if done else 16].square().mean(), {})

        take = Step(model, loss, Schedule(900, 0.01, optimiser=optimiser))
        for step in range(900):
            take(step)
        moments = [moment.abs() for one in take.optimisers for state in one.state.values() for moment in state.values()]
        return model.state_dict(), sum(((size > 0) & (size < torch.finfo().tiny)).sum() for size in moments)

    weights, denormals = trained()
    monkeypatch.setattr(loop, "zero_vanished_moments", lambda optimiser: None)
    plain_weights, plain_denormals = trained()
    assert denormals == 0 < plain_denormals
    torch.testing.assert_close(weights, plain_weights, rtol=0, atol=0)


def test_orthogonalising_keeps_singular_vectors_and_levels_singular_values():
    left, _, right = torch.linalg.svd(torch.randn(2, 16, 24), full_matrices=False)
    levelled = left.mT @ orthogonalise(left * torch.logspace(-1, 0.5, 16) @ right) @ right.mT
    values = levelled.diagonal(dim1=1, dim2=2)
    torch.testing.assert_close(levelled, values.diag_embed(), atol=1e-4, rtol=0)
    assert 0.6 < values.min() < values.max() < 1.3


def test_micro_batches_take_the_step_of_the_whole_batch():
    inputs = torch.randn(12, 3)

    def trained(micro_batches):
        with seeded(1):
            model, parts = nn.Linear(3, 1), cycle(inputs.chunk(micro_batches))
        schedule = Schedule(5, 0.1, micro_batches=micro_batches)
        log = fit(model, lambda _: Loss(model(next(parts)).square().mean(), {}), schedule)
        return model.state_dict(), torch.tensor(log[0]["loss"])

    torch.testing.assert_close(trained(3), trained(1))


def test_the_rate_warms_up_and_decays():
    schedule = Schedule(1000, 2.0, warmup=0.1, final_rate=0.1)
    assert [schedule.rate(step) for step in (0, 500, 1000)] == pytest.approx([0.02, 1.1, 0.2])


@pytest.mark.parametrize("kind", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_and_the_resumed_run_ends_with_the_same_weights(tmp_path, kind):
    schedule, checkpoint = Schedule(60, 0.02, optimiser="muon"), Checkpoint(tmp_path / "resume")
    with pytest.raises(KeyboardInterrupt):
        regression(schedule, checkpoint, lambda step: step == 32 and signal.raise_signal(kind))
    seen = []
    resumed, _ = regression(schedule, checkpoint, seen.append)
    assert seen[0] == 33
    torch.testing.assert_close(resumed.state_dict(), regression(schedule)[0].state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize(("damaged", "first_step"), [([], 60), (["resume"], 50), (["resume", "earlier-resume"], 0)])
def test_a_damaged_checkpoint_gives_way_to_the_one_before(tmp_path, monkeypatch, capsys, damaged, first_step):
    monkeypatch.setattr(loop, "SECONDS_BETWEEN_SAVES", -1)
    schedule, checkpoint, seen = Schedule(60, 0.02), Checkpoint(tmp_path / "resume"), []
    whole, _ = regression(schedule, checkpoint)
    for name in damaged:
        flip(tmp_path / name)
    resumed, _ = regression(schedule, checkpoint, seen.append)
    assert seen == list(range(first_step, 60)) and capsys.readouterr().err.count("is damaged") == len(damaged)
    torch.testing.assert_close(resumed.state_dict(), whole.state_dict(), rtol=0, atol=0)


def test_a_non_finite_loss_stops_with_its_term_and_saves_nothing(tmp_path):
    model = nn.Linear(1, 1)

    def loss(_):
        broken = (model.weight.sum() * 0).log()
        return Loss(broken, {"fine": torch.tensor(1.0), "kl": broken})

    with pytest.raises(CompogenError, match=r"non-finite by step 25 \(in: loss, kl\)"):
        fit(model, loss, Schedule(1000, 0.1), checkpoint=Checkpoint(tmp_path / "resume"))
    assert not list(tmp_path.iterdir())


def test_a_signal_during_the_last_save_is_not_forgotten(tmp_path):
    checkpoint = Checkpoint(tmp_path / "resume", lambda _: signal.raise_signal(signal.SIGTERM))
    with pytest.raises(KeyboardInterrupt):
        regression(Schedule(2, 0.02), checkpoint)
    assert checkpoint.path.exists()


def test_a_second_ctrl_c_does_not_wait_for_the_step(tmp_path):
    def impatient(_):
        signal.raise_signal(signal.SIGINT)
        signal.raise_signal(signal.SIGINT)
        pytest.fail("The step went on.")

    with pytest.raises(KeyboardInterrupt):
        regression(Schedule(2, 0.02), Checkpoint(tmp_path / "resume"), impatient)


def test_another_models_checkpoint_gets_a_message(tmp_path):
    checkpoint = Checkpoint(tmp_path / "resume")
    checkpoint.save(nn.Linear(2, 2), [], 1, [])
    with pytest.raises(CompogenError, match="not a checkpoint of this model"):
        regression(Schedule(2, 0.02), checkpoint)
