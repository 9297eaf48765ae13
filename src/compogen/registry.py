"""The families, and which of them a preset or a stored config belongs to."""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

from compogen.families.autoencoders import AutoencoderModel, SlotAttentionModel, SlotDecoderModel
from compogen.families.contrastive import ContrastiveModel
from compogen.families.layered.dynamics import LayeredDynamicsModel
from compogen.families.layered.model import LayeredModel
from compogen.families.photo.dinosaur import DinosaurModel
from compogen.families.photo.model import PhotoModel
from compogen.families.photo.probe import ProbeModel
from compogen.families.slot_vae.baselines import SupervisedModel, UnstructuredModel
from compogen.families.slot_vae.model import SlotVaeModel
from compogen.families.tracked_dynamics.model import TrackedModel
from compogen.interfaces.images import ImageModel
from compogen.interfaces.model import Model
from compogen.runs.settings import RunConfig
from compogen.support.errors import CompogenError
from compogen.support.registry import OWN_FAMILIES, is_own_name, registry_of

Family = type[Model]
OwnFamily = TypeVar("OwnFamily", bound=type[ImageModel])
FLAGS = "code", "config", "data", "device", "help", "out", "settings", "steps"  # of the commands that take settings
# Of two that offer a default for some data, the first is preferred.
BUILT_IN: tuple[Family, ...] = (
    PhotoModel,
    DinosaurModel,
    ProbeModel,
    LayeredModel,
    SlotVaeModel,
    SupervisedModel,
    UnstructuredModel,
    TrackedModel,
    ContrastiveModel,
    AutoencoderModel,
    SlotAttentionModel,
    SlotDecoderModel,
    LayeredDynamicsModel,
)


def register_family(name: str) -> Callable[[OwnFamily], OwnFamily]:
    """Make a subclass of `ImageModel` available as a preset, in every command and in studies.

    Args:
        name: The preset's name. It needs a prefix of your own and a dot, so that no later release can take it.

    Example:
        >>> @compogen.register_family("my.model")
        ... class MyModel(compogen.ImageModel):
        ...     def build(self):
        ...         return MyEncoder(self.size, self.shape), MyDecoder(self.size, self.shape)
        ...
        ...     def loss(self, images, done):
        ...         return (self.decoder(self.encoder(images)).values - images).square().mean()
        >>> rows = compogen.learn("data/scenes", "runs/mine", preset="my.model")
    """
    add = OWN_FAMILIES.adding(name)

    def register(family: OwnFamily) -> OwnFamily:
        if not (inspect.isclass(family) and issubclass(family, ImageModel)):
            raise CompogenError(f"The family {name!r} must be a subclass of compogen.ImageModel.")
        if missing := [one for one in ("build", "loss") if getattr(family, one) is getattr(ImageModel, one)]:
            raise CompogenError(f"The family {name!r} needs a method `{missing[0]}`.")
        if ImageModel.Config not in getattr(family.Config, "__mro__", ()):
            raise CompogenError(f"The `Config` of the family {name!r} must be a subclass of ImageModel.Config.")
        for setting, field in family.Config.model_fields.items():
            if setting in FLAGS or (field.is_required() and setting not in RunConfig.model_fields):
                raise CompogenError(f"The setting {setting!r} of {name!r} needs a default, and not a flag's name.")
        add(type(family.__name__, (family,), {"kind": name, "presets": {name: {}}}))
        return family

    return register


def families(name: str = "") -> list[Family]:
    """All of them. If `name` is a user's, its code must be loaded, so that no run is begun or opened without it."""
    if is_own_name(name):
        registry_of(name, OWN_FAMILIES)
    own: list[Any] = [*OWN_FAMILIES.values()]
    return [*BUILT_IN, *own]


def presets(name: str = "") -> dict[str, Family]:
    return {preset: family for family in families(name) for preset in family.presets}


def family_of(config: RunConfig) -> Family:
    return next(one for one in families() if one.kind == config.kind and one.owns(config))
