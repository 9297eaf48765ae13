import pytest
import torch
from torch.distributions import Normal, kl_divergence

from compogen import CompogenError
from compogen.families.slot_vae.model import OPENING, SlotVaeModel, slot_vae_loss
from compogen.interfaces.parts import LossConfig
from compogen.nn.protocols import Decoded, Posterior
from compogen.nn.slot_encoders import TransformerSlots, side_bias
from compogen.pipeline.stages import configure


class Fixed:
    mean, log_variance = torch.linspace(-1, 2, 12).view(2, 2, 3), torch.linspace(-2, 1, 12).view(2, 2, 3)

    def posterior(self, images):
        return Posterior(self.mean, self.log_variance)


def black(latent, pixels):
    return Decoded(
        torch.zeros(2, 3, 4, 4) if pixels is None else torch.zeros(2, 3, len(pixels)), None, torch.tensor(3.0)
    )


@pytest.mark.parametrize(("error", "expected"), [("mean", 0.25), ("sum", 12.0)])
@pytest.mark.parametrize("share", [1.0, 0.25])
@pytest.mark.parametrize(("done", "ramp"), [(0.0, 0.0), (0.1, 0.5), (0.9, 1.0)])
def test_the_loss_is_error_plus_ramped_kl_and_penalty(error, expected, share, done, ramp):
    weights = LossConfig(kl=0.1, penalty=0.01, ramp=0.2, error=error, pixel_share=share)
    kl = kl_divergence(Normal(Fixed.mean, (Fixed.log_variance / 2).exp()), Normal(0, 1)).sum() / 2
    loss = slot_vae_loss(Fixed(), black, torch.full((2, 3, 4, 4), 0.5), weights, done)
    torch.testing.assert_close(loss.total, expected + ramp * (0.1 * kl + 0.03))


@pytest.mark.parametrize(("done", "gate", "weight"), [(0.0, 0.0, 0.5), (sum(OPENING) / 2, 0.5, 0.3), (0.9, 1.0, 0.1)])
def test_narrow_slots_widen_while_their_kl_weight_changes(done, gate, weight):
    def loss_and_latent(**settings):
        def decoder(latent, pixels):
            seen.append(latent)
            return black(latent, pixels)

        seen, weights = [], LossConfig(kl=0.1, penalty=0, ramp=0, **settings)
        torch.manual_seed(0)
        return slot_vae_loss(Fixed(), decoder, torch.zeros(2, 3, 4, 4), weights, torch.tensor(done)).total, seen[0]

    factors = torch.tensor([1, gate, gate])
    total, latent = loss_and_latent(first_dim=1, first_kl=0.5)
    kl = kl_divergence(Normal(Fixed.mean, (Fixed.log_variance / 2).exp()), Normal(0, 1))
    torch.testing.assert_close(total, weight * (factors * kl).sum() / 2)
    torch.testing.assert_close(latent, factors * loss_and_latent()[1])


def test_one_leaning_slot_keeps_to_the_corners_and_each_other_to_a_side():
    corners, *sides = side_bias((3, 5), 5, 2**0.5).view(5, 3, 5)
    assert (corners > 0).nonzero().tolist() == [[0, 0], [0, 4], [2, 0], [2, 4]]
    assert [divmod(int(side.argmin()), 5) for side in sides] == [(0, 0), (2, 0), (2, 4), (0, 4)]
    torch.testing.assert_close(sides[0][:, 0], torch.tensor([-2.0, -1.0, 0.0]))
    assert sides[0][2, 3] == sides[0][2, 4]
    assert side_bias((3, 5), 1, 1).shape == (1, 15)


def test_a_slot_does_not_see_tokens_that_its_bias_hides():
    torch.manual_seed(0)
    slots, tokens = TransformerSlots(4, 2, 1, 1, torch.tensor([[0, -99.0], [0, 0]])), torch.randn(1, 2, 4)
    moved = (slots(tokens) - slots(tokens * torch.tensor([[1], [3]]))).abs().amax(dim=2)[0]
    assert moved[0] < 1e-6 and moved[1] > 1e-2


@pytest.mark.parametrize(
    ("preset", "settings", "message"),
    [
        ("transformer-vae", {"dim": 10}, "first_dim must be below dim"),
        ("cross-attention", {"loss.first_dim": 8}, "suits only the transformer and slot-attention"),
        ("transformer-vae", {"encoder.kind": "slot-attention"}, "encoder.lean suits only"),
    ],
)
def test_aids_to_binding_are_refused_where_they_do_nothing(preset, settings, message, scenes):
    with pytest.raises(CompogenError, match=message):
        configure(preset, scenes, 0, None, settings)


@pytest.mark.parametrize(("lean", "first_dim", "variant"), [(6, None, "ours"), (0, 4, "ours"), (0, None, "published")])
def test_aids_to_binding_are_named_as_ours(lean, first_dim, variant, scenes, tiny):
    config = configure("transformer-vae", scenes, 0, None, tiny | {"encoder.lean": lean, "loss.first_dim": first_dim})
    assert SlotVaeModel.methods(config)[0].variant == variant
