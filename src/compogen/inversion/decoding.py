"""One way to call any decoder, whatever it returns and whichever options it has."""

from collections.abc import Iterator
from contextlib import contextmanager

from torch import Tensor, nn

from compogen.nn.protocols import Decoded, Decoder, Layout


def decode(decoder: Decoder, latent: Tensor, pixels: Tensor | None = None) -> Decoded:
    result = decoder(latent) if pixels is None else decoder(latent, pixels)  # type: ignore[call-arg]
    return Decoded(*result) if isinstance(result, tuple | list) else Decoded(result)


def layout_of(decoder: Decoder) -> Layout | None:
    layout = getattr(decoder, "layout", None)
    return layout if isinstance(layout, Layout) else None


def squared_error(decoder: Decoder, latent: Tensor, images: Tensor, pixels: Tensor | None = None) -> Tensor:
    """The mean squared error of each image."""
    targets = images if pixels is None else images.flatten(2)[..., pixels]
    return (decode(decoder, latent, pixels).values - targets).square().flatten(1).mean(dim=1)


@contextmanager
def frozen(*parts: object) -> Iterator[None]:
    """Hold the modules among `parts` in evaluation mode without gradients, then give them back as they were."""
    modules = [module for part in parts if isinstance(part, nn.Module) for module in part.modules()]
    modes = [(module, module.training) for module in modules]
    weights = [weight for module in modules for weight in module.parameters(recurse=False) if weight.requires_grad]
    for module in modules:
        module.training = False
    for weight in weights:
        weight.requires_grad_(False)
    try:
        yield
    finally:
        for module, training in modes:
            module.training = training
        for weight in weights:
            weight.requires_grad_(True)
