"""Brady et al.'s unstructured baseline (appendix C): a residual CNN VAE whose latent is one flat vector.

It has the slot VAE's loss and search, and no slots to give masks, a prior or replay.
"""

from typing import Any

import torch
from torch import Tensor, nn

from compogen.families.slot_vae.model import SlotVaeModel
from compogen.nn.mlp import mlp
from compogen.nn.protocols import Decoded, Layout, Posterior
from compogen.nn.slot_encoders import FIRST_LOG_VARIANCE
from compogen.runs.stages import Stage

SMALLEST_MAP = 4


class _Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.change = nn.Sequential(
            nn.LeakyReLU(), nn.Conv2d(width, width, 3, padding=1), nn.LeakyReLU(), nn.Conv2d(width, width, 3, padding=1)
        )

    def forward(self, maps: Tensor) -> Tensor:
        return maps + self.change(maps)


def _pyramid(resolution: tuple[int, int]) -> list[tuple[int, int]]:
    """Map sizes from half of the image's down to the smallest."""
    sizes = [resolution]
    while len(sizes) == 1 or max(sizes[-1]) > SMALLEST_MAP:
        sizes.append(((sizes[-1][0] + 1) // 2, (sizes[-1][1] + 1) // 2))
    return sizes[1:]


class FlatEncoder(nn.Module):
    """Its latent is [batch, 1, dim]."""

    def __init__(self, resolution: tuple[int, int], width: int, hidden: int, dim: int) -> None:
        super().__init__()
        sizes = _pyramid(resolution)
        layers: list[nn.Module] = [nn.Conv2d(3, width, 5, stride=2, padding=2)]
        for size in sizes[1:]:
            layers += [_Residual(width), nn.AdaptiveAvgPool2d(size)]
        flat = width * sizes[-1][0] * sizes[-1][1]
        self.layers = nn.Sequential(*layers, _Residual(width), nn.Flatten(), mlp(flat, hidden, 2 * dim))

    def posterior(self, images: Tensor) -> Posterior:
        mean, log_variance = self.layers(4 * images - 2)[:, None].chunk(2, dim=-1)
        return Posterior(mean, log_variance + FIRST_LOG_VARIANCE)

    def forward(self, images: Tensor) -> Tensor:
        return self.posterior(images).mean


class FlatDecoder(nn.Module):
    """The encoder's mirror image. It has no slots, and so no masks."""

    def __init__(self, resolution: tuple[int, int], width: int, hidden: int, dim: int) -> None:
        super().__init__()
        self.resolution = resolution
        smallest, *larger = _pyramid(resolution)[::-1]
        layers: list[nn.Module] = [
            mlp(dim, hidden, width * smallest[0] * smallest[1]),
            nn.Unflatten(1, (width, *smallest)),
        ]
        for size in larger:
            layers += [_Residual(width), nn.Upsample(size, mode="bilinear")]
        self.layers = nn.Sequential(*layers, _Residual(width), nn.Conv2d(width, 12, 3, padding=1), nn.PixelShuffle(2))

    def forward(self, latent: Tensor, pixels: Tensor | None = None) -> Decoded:
        # Convolutions run fastest in this memory order.
        maps = self.layers[:2](latent.flatten(1)).contiguous(memory_format=torch.channels_last)
        values = self.layers[2:](maps)[..., : self.resolution[0], : self.resolution[1]].contiguous() + 0.5
        return Decoded(values if pixels is None else values.flatten(2)[..., pixels])


PRESETS: dict[str, Any] = {
    "unstructured": {
        "dim": 32,
        "encoder": {"kind": "flat", "width": 32},
        "decoder": {"kind": "flat", "width": 32},
        "training": {"steps": 5000, "learning_rate": 4e-3, "optimiser": "muon"},
        "loss": {"kl": 5e-6},
        "search": {"learning_rate": 0.03, "prior_weight": 1e-5},
    },
    "paper-g-unstructured": SlotVaeModel.presets["paper-g-vae"]
    | {
        "encoder": {"kind": "flat", "width": 64},
        "encoder.log_variance": FIRST_LOG_VARIANCE,
        "decoder": {"kind": "flat", "width": 64},
        "published_search": {"steps": 750},
    },
}


class UnstructuredModel(SlotVaeModel):
    presets, has_masks = PRESETS, False

    @classmethod
    def owns(cls, config: Any) -> bool:
        return bool(config.decoder.kind == "flat")

    @classmethod
    def refusal(cls, config: Any, stage: Stage) -> str:
        return f"Replay recombines a decoder's slots, and {config.preset} has none. Use a slot VAE preset."

    @property
    def shape(self) -> tuple[int, int]:
        return (1, self.slots * self.config.dim) if self.config.encoder.kind == "flat" else super().shape

    def _build_encoder(self) -> nn.Module:
        """Under an encoder of slots, the decoder reads them end to end."""
        if (sizes := self.config.encoder).kind != "flat":
            return super()._build_encoder()
        return FlatEncoder(self.size, sizes.width, sizes.hidden, self.shape[1])

    def _build_decoder(self, layout: Layout | None) -> nn.Module:
        sizes = self.config.decoder
        return FlatDecoder(self.size, sizes.width, sizes.hidden, self.slots * self.config.dim)
