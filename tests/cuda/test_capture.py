import random
import signal

import numpy as np
import pytest
import torch
from torch import nn

from benchmarks.plain import decode as textbook
from compogen.inversion import EntropySearch, PriorSearch, RoleReplay, SlotPrior, replay, search
from compogen.metrics.readout import matched_cost
from compogen.nn import cross_attention
from compogen.nn.cross_attention import CrossAttentionDecoder, CrossAttentionShape
from compogen.training import batches as batching
from compogen.training import capture
from compogen.training.batches import Batches, Rows
from compogen.training.loop import Loss, Schedule, fit
from compogen.training.state import Checkpoint, seeded

CUDA = torch.device("cuda")
POINTS = np.random.default_rng(0).normal(size=(500, 16)).astype(np.float32)


def regression(schedule, disturb=lambda error: None, checkpoint=None):
    """Its target moves with `done`, so a replay that froze the share, the rate or the batch would end elsewhere."""
    with seeded(1):
        model = nn.Sequential(nn.Linear(16, 16), nn.Linear(16, 1)).cuda()
    batches = Batches([Rows(POINTS, CUDA), Rows(2 * POINTS[:, 3], CUDA)], 32, lambda _, *rows: rows)

    def loss(done):
        inputs, targets = batches()
        error = (model(inputs)[:, 0] - (2 * done).clamp(max=1) * targets).square().mean()
        disturb(error)
        return Loss(error, {"done": done})

    return model, fit(model, loss, schedule, batches=batches, checkpoint=checkpoint)


def has_learned(model):
    points = torch.from_numpy(POINTS).cuda()
    return (model(points)[:, 0] - 2 * points[:, 3]).square().mean() < 0.01


@pytest.mark.parametrize("resident", [True, False])
@pytest.mark.parametrize(("optimiser", "micro_batches"), [("adam", 1), ("muon", 3)])
def test_captured_training_equals_eager_training(monkeypatch, strict, resident, optimiser, micro_batches):
    monkeypatch.setattr(batching, "RESIDENT_SHARE", 0.3 * resident)
    assert (Rows(POINTS, CUDA).resident is not None) == resident
    schedule = Schedule(200, 0.02, clip=1.0, optimiser=optimiser, micro_batches=micro_batches)
    captured, log = regression(schedule)
    monkeypatch.setenv("COMPOGEN_EAGER", "1")
    eager, eager_log = regression(schedule)
    assert strict["training"] == 200 - capture.REHEARSALS
    assert has_learned(captured)
    torch.testing.assert_close((captured.state_dict(), log), (eager.state_dict(), eager_log))


def test_products_are_bfloat16_and_weights_float32():
    model, kinds = nn.Linear(4, 4).cuda(), set()
    model.register_forward_hook(lambda _, inputs, output: kinds.add(output.dtype))
    fit(model, lambda _: Loss(model(torch.randn(8, 4, device=CUDA)).square().mean(), {}), Schedule(5, 0.1))
    assert (kinds, model.weight.dtype) == ({torch.bfloat16}, torch.float32)


def test_a_stopped_training_resumes(tmp_path, monkeypatch):
    schedule, checkpoint, run = Schedule(60, 0.02, optimiser="muon"), Checkpoint(tmp_path / "resume"), capture.Graph.run

    def stopping(graph, work):
        run(graph, work)
        if graph._calls == 40:
            signal.raise_signal(signal.SIGINT)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(capture.Graph, "run", stopping)
        regression(schedule, checkpoint=checkpoint)
    resumed, _ = regression(schedule, checkpoint=checkpoint)
    torch.testing.assert_close(resumed.state_dict(), regression(schedule)[0].state_dict())


@pytest.mark.parametrize(
    "disturb",
    [
        lambda error: error.item(),
        lambda error: torch.ones(1).to(error.device),
        lambda _: torch.rand(1),
        lambda _: random.random(),
        lambda _: np.random.rand(),
        lambda _: torch.cuda.synchronize(),
    ],
    ids=["item", "upload", "torch-random", "python-random", "numpy-random", "synchronize"],
)
def test_a_loss_that_cannot_be_captured_trains_eagerly_and_harms_no_later_one(monkeypatch, capsys, disturb):
    monkeypatch.setattr(capture, "_told", set())
    assert has_learned(regression(Schedule(200, 0.02), disturb)[0])
    assert "without a CUDA graph" in capsys.readouterr().err
    monkeypatch.setattr(capture, "_told", set())
    assert has_learned(regression(Schedule(200, 0.02))[0])
    assert "without a CUDA graph" not in capsys.readouterr().err


def small_decoder():
    return CrossAttentionDecoder(CrossAttentionShape((12, 14), 6, 16, 2, 4, 16)).cuda()


@pytest.mark.parametrize("ours", [True, False])
def test_captured_search_equals_eager_search(monkeypatch, float32, strict, ours):
    decoder, known = small_decoder(), 3 * torch.randn(40, 3, 6, device=CUDA)
    images, guess = decoder(known).values.detach(), known + torch.randn_like(known)
    method = EntropySearch(nn.Linear(6, 4).cuda(), steps=20, learning_rate=0.05)
    if ours:
        method = PriorSearch(SlotPrior.fit(known, decoder, 6), prior_weight=1e-7, pixel_share=0.5)
    captured = search(lambda _: guess, decoder, images, method)
    monkeypatch.setenv("COMPOGEN_EAGER", "1")
    eager = search(lambda _: guess, decoder, images, method)
    assert strict["search"] > 10 and not captured.latents.equal(guess)
    torch.testing.assert_close(tuple(captured), tuple(eager), atol=2e-3, rtol=0)


def test_a_strangers_model_is_searched_and_replayed_though_it_waits_for_the_card():
    basis = torch.linalg.qr(torch.randn(4, 4))[0][:2].cuda()

    def decoder(latent):
        assert latent.isfinite().all()
        return (latent.flatten(1) @ basis).view(-1, 1, 2, 2)

    encoder, truth = (
        nn.Sequential(nn.Flatten(), nn.Linear(4, 2), nn.Unflatten(1, (2, 1))).cuda(),
        torch.randn(200, 2, 1),
    )
    images = decoder(truth.cuda())
    assert search(encoder, decoder, images, PriorSearch(steps=200, prior_weight=0)).error.mean() < 0.01
    nn.init.normal_(encoder[1].bias, 3, 0.1)  # far from the latents that replay is to teach
    log = replay(encoder, decoder, images, RoleReplay(300, 0.02), latents=truth.cuda())
    assert log[-1]["loss"] < log[0]["loss"] / 5


def test_the_tiled_decoder_equals_the_plain_one(monkeypatch):
    monkeypatch.setattr(cross_attention, "ACCELERATOR_TILE", 1)
    decoder, images = small_decoder(), torch.rand(2, 3, 12, 14, device=CUDA)
    latent = torch.randn(2, 3, 6, device=CUDA, requires_grad=True)
    values, _, penalty = plain = textbook(decoder, latent)
    torch.testing.assert_close(decoder(latent), plain)
    inputs = [latent, *decoder.parameters()]
    expected = torch.autograd.grad((values - images).square().mean() + 0.1 * penalty, inputs)
    torch.testing.assert_close(torch.autograd.grad(decoder.loss(latent, images, None, 0.1)[0], inputs), expected)
    with torch.autocast("cuda", torch.bfloat16):
        total = decoder.loss(latent, images, None, 0.1)[0]
    gradients = torch.autograd.grad(total, inputs), expected
    found, wanted = (torch.cat([part.flatten() for part in parts]) for parts in gradients)
    assert (found - wanted).norm() < 0.05 * wanted.norm()


@pytest.mark.parametrize("size", [3, 8, 9])
def test_matching_on_the_card_equals_matching_on_the_host(size):
    cost = torch.rand(20, size, size)
    torch.testing.assert_close(matched_cost(cost.cuda()).cpu(), matched_cost(cost))
