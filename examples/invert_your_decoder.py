"""Repair your own encoder on unseen combinations by inverting your own decoder. No dataset, config or run folder."""

import torch
from torch import nn

from compogen.inversion import PriorSearch, RoleReplay, replay, search

torch.manual_seed(0)
grid = torch.cartesian_prod(torch.linspace(-1, 1, 12), torch.linspace(-1, 1, 12))


def decoder(latent):
    """Any differentiable map from [batch, slots, dim] to [batch, channel, H, W]. Here a slot is a blob's position."""
    return (-8 * (grid - latent[:, :, None]).square().sum(dim=-1)).exp().sum(dim=1).view(-1, 1, 12, 12)


def scenes(count, level):
    """One blob on the left and one on the right: level with each other, or at any heights."""
    rows = 1.6 * torch.rand(count, 1 if level else 2).expand(-1, 2) - 0.8
    return decoder(torch.stack([rows, torch.tensor([-0.5, 0.5]) + 0.1 * torch.randn(count, 2)], dim=2))


seen, unseen = scenes(1000, level=True), scenes(200, level=False)
encoder = nn.Sequential(nn.Flatten(), nn.Linear(144, 64), nn.GELU(), nn.Linear(64, 4), nn.Unflatten(1, (2, 2)))
optimiser = torch.optim.Adam(encoder.parameters(), lr=2e-3)
for batch in seen[torch.randint(len(seen), (600, 32))]:
    optimiser.zero_grad()
    (decoder(encoder(batch)) - batch).square().mean().backward()
    optimiser.step()

print(f"encoder, seen: {(decoder(encoder(seen)) - seen).square().mean():.5f}")
print(f"encoder, unseen: {(decoder(encoder(unseen)) - unseen).square().mean():.5f}")
print(f"search, unseen: {search(encoder, decoder, unseen, PriorSearch()).error.mean():.5f}")
replay(encoder, decoder, seen, RoleReplay(steps=600, learning_rate=5e-3))  # uses the seen images only
print(f"replay, unseen: {(decoder(encoder(unseen)) - unseen).square().mean():.5f}")
