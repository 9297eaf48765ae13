"""A model whose encoder and decoder are named by settings."""

import math
from pathlib import Path
from typing import Any

from compogen.backbones.pretrained import lora_images_at_once, patch_side
from compogen.families.images.model import ImageModel
from compogen.families.images.parts_config import PartsConfig
from compogen.families.interface import Fields, Method, Request, Settings
from compogen.runs.settings import override


class PartsModel(ImageModel):
    kind, Config = "images", PartsConfig
    binding_remedy = "train and replay for longer, try another seed, or fit --encoder.window to the objects' size"
    config: PartsConfig

    @classmethod
    def complete(cls, config: Any, request: Request) -> PartsConfig:
        if config.encoder.base and Path(config.encoder.base).is_dir():
            config = override(config, {"encoder.base": Path(config.encoder.base).resolve()})
        if config.encoder.base and config.preset.startswith("paper-g") and "encoder.grid" not in request.settings:
            config = override(config, {"encoder.grid": config.resolution // patch_side(config.encoder.base)})
        if config.encoder.base and config.encoder.lora and "micro_batch" not in request.settings:
            most = lora_images_at_once(config.encoder.base, config.encoder.grid**2)
            if most < config.images_at_once:
                config = override(config, {"micro_batch": math.gcd(most, config.training.batch)})
        return config

    @classmethod
    def baseline(cls, config: Any) -> tuple[str, Settings] | None:
        shared = config.model_dump(include={"slots", "resolution", "test_images"})
        if config.encoder.base:
            shared |= config.model_dump(include={"micro_batch": True, "encoder": {"base", "lora", "grid"}})
        return "paper-g-supervised" if config.preset.startswith("paper-g") else "supervised", shared

    @property
    def patch(self) -> int:
        """Its side in pixels."""
        return max(1, min(self.config.resolution, max(self.data.resolution)) // self.config.encoder.grid)

    @property
    def size(self) -> tuple[int, int]:
        grid, stored = self.config.encoder.grid, self.data.resolution
        height, width = (self.patch * max(1, round(grid * side / max(stored))) for side in stored)
        return height, width

    def fields(self, method: Method | None) -> Fields:
        encoder, decoder = self.config.encoder, self.config.decoder
        pretrained = {"base": encoder.base, "lora": encoder.lora, "target": decoder.target} if encoder.base else {}
        return super().fields(method) | {"decoder": decoder.kind} | pretrained
