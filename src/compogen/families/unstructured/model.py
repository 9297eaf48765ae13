"""The unstructured family. It has the slot VAE's loss and search, and no slots to give masks, a prior or replay."""

from typing import Any

from torch import nn

from compogen.families.slot_vae.config import PRESETS as VAE_PRESETS
from compogen.families.slot_vae.model import SlotVaeModel
from compogen.families.unstructured.modules import FlatDecoder, FlatEncoder
from compogen.nn.protocols import Layout
from compogen.nn.slot_encoders import FIRST_LOG_VARIANCE
from compogen.runs.stages import Stage

PRESETS: dict[str, Any] = {
    "unstructured": {
        "dim": 32,
        "encoder": {"kind": "flat", "width": 32},
        "decoder": {"kind": "flat", "width": 32},
        "training": {"steps": 5000, "learning_rate": 4e-3, "optimiser": "muon"},
        "loss": {"kl": 5e-6},
        "search": {"learning_rate": 0.03, "prior_weight": 1e-5},
    },
    "paper-g-unstructured": VAE_PRESETS["paper-g-vae"]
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
