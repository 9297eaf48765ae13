"""Generative replay (Brady et al., section 4.2): teach the encoder scenes decoded from recombined slots."""

import warnings
from collections.abc import Callable, Sized
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from compogen.inversion.decoding import (
    check_decoder,
    check_images,
    check_latents,
    check_method,
    decode,
    first_guess,
    frozen,
    layout_of,
)
from compogen.metrics.readout import matched_cost
from compogen.nn.protocols import Decoder
from compogen.support.devices import mixed_precision
from compogen.support.errors import CompogenError, plain_arguments, require_between, wrong_argument
from compogen.support.memory import require_memory
from compogen.support.progress import with_progress
from compogen.training.loop import Loss, Schedule, fit
from compogen.training.state import Checkpoint, seeded

ENCODING_BATCH = 128
MOST_REPLAYED = 2**15  # images in a step


class Images(Protocol):
    """A tensor of images, or anything that gives one when indexed by a tensor: on its `device`, if it has one."""

    def __len__(self) -> int: ...
    def __getitem__(self, index: Tensor, /) -> Tensor: ...


@dataclass(frozen=True)
class PooledReplay:
    """Replay as published (appendix B.3): slots are shuffled in one pool, and only generated images are shown.

    Attributes:
        steps: Training steps.
        learning_rate: Of Adam. It stays constant.
        batch: Generated images in each step.
        reuse: As in `RoleReplay`. The paper decodes every scene anew, which is 1.

    Example:
        >>> encoder = nn.Sequential(nn.Flatten(), nn.Linear(6, 6), nn.Unflatten(1, (2, 3)))
        >>> log = replay(encoder, lambda z: z[:, None], torch.rand(32, 1, 2, 3), PooledReplay(steps=25))
    """

    steps: int = 15_000
    learning_rate: float = 5e-4
    batch: int = 64
    reuse: int = 1


@dataclass(frozen=True)
class RoleReplay:
    """Our replay: a known scene keeps its arrangement, and each slot is replaced by another of its role.

    Drawing from one pool often gives two backgrounds or none, and generated images alone make the encoder forget real
    ones, so real images are mixed in. Roles come from the decoder's `layout`, or else from clustering where each slot
    draws.

    Attributes:
        steps: Training steps.
        learning_rate: The peak rate, which decays.
        batch: Generated images in each step.
        real: Real images in each step, on top of `batch`.
        reuse: For slow decoders. Above 1, scenes are decoded ahead, kept in memory and shown this often.

    Example:
        >>> encoder = nn.Sequential(nn.Flatten(), nn.Linear(6, 6), nn.Unflatten(1, (2, 3)))
        >>> log = replay(encoder, lambda z: z[:, None], torch.rand(32, 1, 2, 3), RoleReplay(steps=25, real=8))
    """

    steps: int = 700
    learning_rate: float = 1e-3
    batch: int = 32
    real: int = 16
    reuse: int = 1


@torch.no_grad()
def _encode_all(encoder: nn.Module, images: Images) -> Tensor:
    parts = torch.arange(len(images)).split(ENCODING_BATCH)
    with frozen(encoder):
        return torch.cat([first_guess(encoder, images[part]) for part in parts])


class Recombiner:
    """Draws new latents from the slots of known ones: by role, or from one pool."""

    def __init__(self, decoder: Decoder, latents: Tensor, by_role: bool = True) -> None:
        self.latents = latents
        layout = layout_of(decoder)
        self.position = torch.zeros(latents.shape[-1], dtype=torch.bool, device=latents.device)
        self.position[list(layout.position) if layout and by_role else []] = True
        self.role = torch.zeros(latents.shape[:2], dtype=torch.long, device=latents.device)
        self.weights = torch.ones_like(latents)
        if by_role:
            with frozen(decoder):
                self.role, empty = find_roles(decoder, latents)
            # An empty slot's position means nothing, so the encoder is not asked to find it.
            self.weights = (~(empty[..., None] & self.position)).to(latents)
        self._by_role = self.role.flatten().argsort(stable=True)
        self._sizes = self.role.flatten().bincount()
        self._starts = self._sizes.cumsum(0) - self._sizes

    def draw(self, count: int) -> tuple[Tensor, Tensor]:
        """Latents that keep a known scene's arrangement and replace all it shows, and each dimension's loss weight."""
        scenes = torch.randint(len(self.latents), (count,), device=self.latents.device)
        role = self.role[scenes]
        picks = self._starts[role] + torch.randint_like(role, 2**62) % self._sizes[role]
        latents = self.latents.flatten(0, 1)[self._by_role[picks]]
        return torch.where(self.position, self.latents[scenes], latents), self.weights[scenes]


@plain_arguments
def replay(
    encoder: nn.Module,
    decoder: Decoder,
    images: Images,
    method: RoleReplay | PooledReplay | None = None,
    *,
    latents: Tensor | None = None,
    prepare: Callable[[Tensor], Tensor] | None = None,
    seed: int = 0,
    checkpoint: Checkpoint | None = None,
) -> list[dict[str, float]]:
    """Train an encoder in place on scenes that the decoder makes from recombined slots (Brady et al., equation 4.4).

    The decoder is left unchanged. Both methods match slots before the loss, which the equation does not.

    Args:
        encoder: A module from images to latents [batch, slots, dim]. With `RoleReplay`, one that has a method
            `guided(images, masks)`, returning its latent and a loss, is also shown where the decoder put the objects.
        decoder: Maps latents to images.
        images: The training images [image, channel, H, W], or anything that gives them when indexed by a tensor.
        method: `RoleReplay` (ours, and the default) or `PooledReplay` (published).
        latents: The images' latents [image, slots, dim], if you have encoded them already.
        prepare: Turns images into the encoder's input, so that a frozen first stage runs once on a reused scene.
        seed: Draws the scenes.
        checkpoint: Internal.

    Returns:
        The log of the loss.

    Example:
        >>> encoder = nn.Sequential(nn.Flatten(), nn.Linear(6, 6), nn.Unflatten(1, (2, 3)))
        >>> log = replay(encoder, lambda z: z[:, None], torch.rand(32, 1, 2, 3), RoleReplay(steps=100))
        >>> log[-1]["loss"] < log[0]["loss"]
        True
    """
    method = check_method(method or RoleReplay(), (RoleReplay, PooledReplay), positive=("steps", "batch", "reuse"))
    ours, real = isinstance(method, RoleReplay), getattr(method, "real", 0)
    require_between("batch", method.batch + real, 1, MOST_REPLAYED)
    if not isinstance(encoder, nn.Module) or not any(weight.requires_grad for weight in encoder.parameters()):
        raise CompogenError("Replay trains the encoder, so that must be a torch module with trainable weights.")
    if not isinstance(images, Sized) or isinstance(images, list | tuple | str):
        raise wrong_argument("images", "a tensor [image, channel, H, W]", images)
    if not len(images):
        raise CompogenError("Replay needs training images to take slots from, and got none.")
    images = check_images(images) if isinstance(images, Tensor | np.ndarray) else images
    latents = _encode_all(encoder, images) if latents is None else check_latents("`latents` must be", latents)
    with frozen(decoder):
        check_decoder(decoder, latents[:1], images[torch.arange(1)] if real else None)
    source = Recombiner(decoder, latents, by_role=ours)
    guided = getattr(encoder, "guided", None) if ours else None

    @torch.no_grad()
    def compose() -> list[Tensor]:
        """Images, their latents, loss weights and, for a guided encoder, masks."""
        targets, weights = source.draw(method.batch)
        picks = torch.randint(len(images), (real,), device=getattr(images, "device", "cpu"))
        targets, weights = torch.cat([targets, source.latents[picks]]), torch.cat([weights, source.weights[picks]])
        values, masks, _ = decode(decoder, targets if guided else targets[: method.batch])
        shown = torch.cat([values[: method.batch], images[picks]]) if real else values
        if prepare is not None:
            shown = prepare(shown)
        return [shown, targets, weights] + ([masks] if guided and masks is not None else [])

    stock: list[Tensor] = []
    if method.reuse > 1:
        with frozen(decoder), seeded(seed, source.latents.device), mixed_precision(source.latents.device):
            stock = _stock(compose, max(1, method.steps // method.reuse))

    def loss(_: Tensor) -> Loss:
        picks = torch.randint(len(stock[0]), (method.batch + real,), device=stock[0].device) if stock else None
        shown, targets, weights, *masks = [part[picks] for part in stock] or compose()
        latent, guidance = guided(shown, *masks) if guided and masks else (encoder(shown), 0.0)
        cost = ((latent[:, :, None] - targets[:, None]).square() * weights[:, None]).mean(dim=-1)
        return Loss(matched_cost(cost).mean() + guidance, {})

    schedule = Schedule(method.steps, method.learning_rate, clip=1.0)
    if not ours:
        schedule = Schedule(method.steps, method.learning_rate, warmup=0, final_rate=1)
    with frozen(decoder):
        return fit(encoder, loss, schedule, seed=seed, title="replay", checkpoint=checkpoint)


def _stock(compose: Callable[[], list[Tensor]], count: int) -> list[Tensor]:
    batches = []
    for _ in with_progress("composing scenes", range(count), count):
        batches.append(compose())
        if len(batches) == 1 and batches[0][0].device.type == "cpu":
            needed = 2 * count * sum(part.nbytes for part in batches[0])  # twice, while they are joined
            require_memory("Keeping replay's scenes", needed, "Raise its `reuse`, or lower its steps or batch.")
    return [torch.cat(parts) for parts in zip(*batches, strict=True)]


# Which slots can stand in for each other, found without labels.


# A slot that covers less of the image than this shows nothing.
LEAST_AREA = 0.005
MASK_GRID = 4
BATCH = 64


def cluster(points: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """K-means centres, and each point's cluster."""
    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning  # slow to load

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # fewer distinct points than clusters does no harm
        fitted = KMeans(min(count, len(points)), random_state=0).fit(points.cpu().double().numpy())
    return points.new_tensor(fitted.cluster_centers_), points.new_tensor(fitted.labels_, dtype=torch.long)


@torch.no_grad()
def find_roles(decoder: Decoder, latents: Tensor) -> tuple[Tensor, Tensor]:
    """The role of each slot [image, slot], and whether it is empty.

    Roles come from the decoder's layout, or else from where each slot draws, or else from its place in the latent.
    """
    count, slots, _ = latents.shape
    layout = layout_of(decoder)
    numbers = [layout.roles.index(role) for role in layout.roles] if layout else range(slots)
    role = torch.tensor(numbers, device=latents.device).expand(count, -1)
    coarse = []
    for batch in latents.split(BATCH):
        masks = decode(decoder, batch).masks
        if masks is None or masks.ndim != 4:
            return role, torch.zeros_like(role, dtype=torch.bool)
        coarse.append(functional.adaptive_avg_pool2d(masks, MASK_GRID).flatten(2))
    places = torch.cat(coarse)
    empty = places.mean(dim=2) < LEAST_AREA
    if layout is None:
        role = cluster(places.flatten(0, 1), 4 * slots)[1].view(count, slots)
    return 2 * role + empty, empty
