"""An encoder and an inverted decoder, both fitted on a diagonal band of an additive world, compared off the band.

python examples/additive_world.py [--seed N] [--outputs N] [--steps N] [--plot FILE]
"""

import argparse

import torch
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from torch import nn

from compogen import theory
from compogen.inversion import Decoded, EntropySearch, search

BAND, NOISE, GRID = 0.3, 0.01, 31

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("--seed", type=int, default=0, help="draws the world, the data and the initial weights")
parser.add_argument("--outputs", type=int, default=8, help="dimensions of an observation")
parser.add_argument("--steps", type=int, default=2000, help="training steps for each network")
parser.add_argument("--plot", default="additive_world.png")
args = parser.parse_args()
torch.manual_seed(args.seed)

# Two slots of one dimension. Each output is a random wave in the first slot plus a random wave in the second.
frequency, phase = 1 + 3 * torch.rand(2, args.outputs), 2 * torch.pi * torch.rand(2, args.outputs)


def observe(latent):
    clean = (frequency * latent + phase).sin().sum(dim=1)
    return (clean + NOISE * torch.randn_like(clean))[:, None, None]  # an image of one row


def on_band(latent):
    return (latent[:, 0, 0] - latent[:, 1, 0]).abs() <= BAND


def network(inputs, *shape):
    hidden = [layer for size in (inputs, 96, 96) for layer in (nn.Linear(size, 96), nn.GELU())]
    return nn.Sequential(nn.Flatten(), *hidden, nn.Linear(96, torch.Size(shape).numel()), nn.Unflatten(1, shape))


def render(model, inputs):
    result = model(inputs)
    return result.values if isinstance(result, Decoded) else result


def fit(model, inputs, targets):
    optimiser = torch.optim.Adam(model.parameters(), fused=True)
    for step in range(args.steps):
        optimiser.param_groups[0]["lr"] = 1e-2 * min((step + 1) / 100, 1 - step / args.steps)
        batch = torch.randint(len(inputs), (128,))
        optimiser.zero_grad()
        nn.functional.mse_loss(render(model, inputs[batch]), targets[batch]).backward()
        optimiser.step()
    return model.eval()


# Every model sees the same pairs of latent and observation, all from the band, for the same number of steps.
seen = 2 * torch.rand(20_000, 2, 1) - 1
seen = seen[on_band(seen)]
seen_images = observe(seen)
encoder = fit(network(args.outputs, 2, 1), seen_images, seen)
additive = fit(theory.PolynomialDecoder((1, args.outputs), 2, 1, degree=1, hidden=96, channels=1), seen, seen_images)
free = fit(network(2, 1, 1, args.outputs), seen, seen_images)

axis = torch.linspace(-1, 1, GRID)
truth = torch.cartesian_prod(axis, axis)[..., None]
images = observe(truth)
with torch.no_grad():
    affine = [nn.functional.pad(part.flatten(1), (0, 1), value=1.0).double() for part in (seen_images, images)]
    linear = affine[1] @ torch.linalg.lstsq(affine[0], seen.flatten(1).double()).solution
    guesses = {"linear encoder": linear[..., None], "MLP encoder": encoder(images)}

# Search has local minima, so it starts from the best of many recombinations of slots that were seen on the band.
recombined = torch.stack([seen[torch.randint(len(seen), (1000,)), slot] for slot in range(2)], dim=1)


def best_recombination(decoder):
    return lambda images: recombined[torch.cdist(images.flatten(1), render(decoder, recombined).flatten(1)).argmin(1)]


descent = EntropySearch(steps=80, learning_rate=0.03)  # without a readout, this is plain equation 4.3
for name, decoder in ("inverted MLP decoder", free), ("inverted additive decoder", additive):
    guesses[name] = search(best_recombination(decoder), decoder, images, descent).latents
plotted = list(guesses)
guesses["the same, from the encoder's guess"] = search(encoder, additive, images, descent).latents

errors = {name: (guess - truth).norm(dim=(1, 2)) for name, guess in guesses.items()}
print(f"{'mean distance from the true latent':<36}{'on band':>9}{'off band':>10}")
for name, error in errors.items():
    print(f"{name:<36}{error[on_band(truth)].mean():>9.3f}{error[~on_band(truth)].mean():>10.3f}")
for name, decoder in ("MLP decoder", free), ("additive decoder", additive):
    print(f"second-order interaction of the {name}: {theory.interaction(decoder, truth, 2).strengths[2]:.3f}")

figure = Figure(figsize=(10.5, 2.9), layout="constrained")
panels = figure.subplots(1, len(plotted), sharey=True)
for panel, name in zip(panels, plotted, strict=True):
    error = errors[name].view(GRID, GRID).T.numpy()
    shown = panel.pcolormesh(axis.numpy(), axis.numpy(), error, norm=LogNorm(3e-3, 1), cmap="magma_r")
    for offset in -BAND, BAND:
        panel.axline((0, offset), slope=1, color="tab:blue", linestyle="--")
    panel.set(xlabel="slot 1", aspect="equal", xticks=(-1, 0, 1), yticks=(-1, 0, 1))
    panel.set_title(name, fontsize=10)
panels[0].set_ylabel("slot 2")
figure.colorbar(shown, ax=panels, label="distance from the true latent", extend="both", shrink=0.85)
figure.savefig(args.plot, dpi=90)
print(f"wrote {args.plot}")
