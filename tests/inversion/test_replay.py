import pytest
import torch
from torch import nn

from compogen.inversion import Decoded, Layout, PooledReplay, RoleReplay, replay
from compogen.inversion.replaying import Recombiner


@pytest.mark.parametrize("reuse", [1, 20])
@pytest.mark.parametrize("method", [RoleReplay, PooledReplay])
def test_replay_teaches_combinations_that_training_never_showed(method, reuse):
    """Two slots are always equal in training, so an encoder that averages them is perfect there and nowhere else."""
    basis = torch.linalg.qr(torch.randn(4, 4))[0][:2]

    def decoder(latent):
        return (latent.flatten(1) @ basis).view(-1, 1, 2, 2)

    encoder = nn.Sequential(nn.Flatten(), nn.Linear(4, 2), nn.Unflatten(1, (2, 1)))
    with torch.no_grad():
        encoder[1].weight.copy_(basis.mean(dim=0).expand(2, 4))
        encoder[1].bias.zero_()
    unseen = torch.tensor([[[-1.0], [1.0]]])
    assert encoder(decoder(unseen)).abs().max() < 1e-5

    replay(encoder, decoder, decoder(torch.randn(200, 1, 1).expand(-1, 2, -1)), method(400, 0.02, reuse=reuse))
    torch.testing.assert_close(encoder(decoder(unseen)).sort(dim=1).values, unseen, atol=0.1, rtol=0)


def test_roles_are_found_from_masks_whatever_the_slot_order():
    """A slot is (half of the image that it paints, colour)."""

    def decoder(latent):
        masks = (latent[..., 0, None, None] == (torch.arange(4) // 2).expand(4, 4)).float()
        return Decoded((masks * latent[..., 1, None, None]).sum(dim=1, keepdim=True), masks)

    sides = torch.rand(100, 2).argsort(dim=1).float()
    latents = torch.stack([sides, torch.rand(100, 1).expand(-1, 2)], dim=-1)
    by_role, pooled = (Recombiner(decoder, latents, by_role).draw(200)[0] for by_role in (True, False))
    assert (by_role[..., 0].sum(dim=1) == 1).all()
    assert (by_role[:, 0, 1] != by_role[:, 1, 1]).float().mean() > 0.9
    assert 0.3 < (pooled[..., 0].sum(dim=1) == 1).float().mean() < 0.7


def test_a_layout_keeps_each_scenes_positions_and_each_slots_role():
    def decoder(latent):
        return latent[:, None]

    decoder.layout = Layout(roles=("background", "object", "object"), position=(0,))
    scene = torch.arange(50.0)[:, None].expand(-1, 3)
    drawn, _ = Recombiner(decoder, torch.stack([scene, scene + torch.tensor([0, 100, 200])], dim=-1)).draw(100)
    assert (drawn[..., 0] == drawn[:, :1, 0]).all()
    assert (drawn[:, 0, 1] < 100).all()
    assert set((drawn[:, 1, 1] // 100).tolist()) == {1, 2}
