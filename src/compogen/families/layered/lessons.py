"""New scenes with known answers, built from the parts of real images."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from compogen.families.layered.course import Course
from compogen.families.layered.decoder import Canvases, LayeredDecoder, Layers
from compogen.families.layered.encoder import LayeredEncoder, near_an_earlier
from compogen.families.layered.latent import LARGEST_LOG_SCALE, Objects
from compogen.families.layered.loss import Explanation

# An object is replayed in full measure once it makes its image this much likelier, in nats for each pixel of a window.
CONVINCING_GAIN = 0.25
LEAST_VISIBLE = 0.85  # of an object that is replayed, or its hidden part would be learned as its shape
PRESENT_SHARE = 0.9  # of the slots in a new scene, so that absence is taught too
RETEXTURED_SHARE = 0.2  # of its objects, which then show a shape in a texture that it never had
AGREEMENT = 0.3  # the squared difference in colour over which a real pixel gives way to the decoder's
SCALE_SPREAD = 0.12  # of a replayed object's log scale around its own
DEPTH_STEP = 2.5  # between objects, so that one clearly hides another
BESIDE = 0.6  # in windows, the farthest that a huddled object is from its neighbour


class Lesson(NamedTuple):
    images: Tensor
    background: Tensor  # the code
    objects: Objects
    layers: Layers


@torch.no_grad()
def recombine(
    encoder: LayeredEncoder, decoder: LayeredDecoder, images: Tensor, seen: Explanation, count: int, course: Course
) -> Lesson:
    """`count` scenes of the objects and backgrounds in `images`, with new places, sizes and textures."""
    shape = decoder.shape
    size = count, shape.trained_objects
    picks = _pick_objects(seen, shape.window, size)

    def picked(part: Tensor) -> Tensor:
        return part.flatten(0, 1)[picks]

    def uniform(*more: int) -> Tensor:
        return torch.rand(*size, *more, device=images.device)

    source = seen.objects.map(picked)
    own = decoder.canvases(source.appearance)
    # Real pixels are kept wherever the decoder roughly agrees with them, or the encoder would learn to seek its blur.
    real = (picked(encoder.windows(seen.survey.view, seen.objects.position, seen.objects.scale))[:, :, :3] + 2) / 4
    colour = torch.lerp(own.colour, real, (-(real - own.colour).square().sum(dim=2, keepdim=True) / AGREEMENT).exp())
    retextured = uniform(1) < RETEXTURED_SHARE
    is_texture = torch.arange(shape.appearance_dim, device=images.device) >= shape.shape_dim
    appearance = torch.where(retextured & is_texture, source.appearance.roll(1, 0), source.appearance)
    colour = torch.where(retextured[..., None, None], decoder.canvases(appearance).colour, colour)

    scale = (source.scale + SCALE_SPREAD * torch.randn_like(source.scale)).clamp(-LARGEST_LOG_SCALE, LARGEST_LOG_SCALE)
    reach = torch.stack([side / 2 - scale.exp() * shape.window / 3 for side in shape.resolution], dim=-1).relu()
    position = (2 * uniform(2) - 1) * reach
    if course.huddled:
        position = _huddle(position, shape.window, course).clamp(-reach, reach)
    present = (uniform() < PRESENT_SHARE) & ~near_an_earlier(position, course.nearest * shape.window)
    depth = DEPTH_STEP * (uniform().argsort(dim=1) - (size[1] - 1) / 2)
    objects = Objects(position, scale, depth, present.to(scale), appearance)
    canvases = Canvases(colour, ((own.alpha - 0.2) / 0.6).clamp(0, 1), own.pattern)
    layers = decoder.layers(objects, canvases)
    if course.most_hidden < 1:
        objects = objects._replace(presence=objects.presence * (_visible(layers) > 1 - course.most_hidden))
        layers = decoder.layers(objects, canvases)

    emptiest, cleared = _clear_backgrounds(images, seen, math.ceil(count * course.backgrounds), course.faintest)
    turns = torch.arange(count, device=images.device) % len(emptiest)
    return Lesson(layers.over(cleared[turns]), seen.survey.background[emptiest[turns]], objects, layers)


def _huddle(position: Tensor, window: float, course: Course) -> Tensor:
    turn, far, chance = torch.rand(3, *position.shape[:2], device=position.device)
    angle, distance = math.tau * turn, window * (course.nearest + (BESIDE - course.nearest) * far)
    beside = position.roll(1, 1) + distance[..., None] * torch.stack([angle.sin(), angle.cos()], dim=-1)
    is_second = torch.arange(position.shape[1], device=position.device) % 2 == 1
    return torch.where(((chance < course.huddled) & is_second)[..., None], beside, position)


def _visible(layers: Layers) -> Tensor:
    return (layers.share * layers.alpha).sum(dim=(2, 3)) / (layers.alpha.sum(dim=(2, 3)) + 1)


def _pick_objects(seen: Explanation, window: float, size: tuple[int, int]) -> Tensor:
    """Flat indices of objects that are whole and well explained."""
    layers = seen.layers
    gain = (seen.gain * layers.share).sum(dim=(2, 3)) / window**2
    is_whole = (_visible(layers) > LEAST_VISIBLE) & (seen.objects.presence > 0.5)
    chance = (gain / CONVINCING_GAIN).clamp(0, 1).square() * is_whole
    return ((chance.flatten() + 1e-6) / chance.new_empty(*size, chance.numel()).exponential_()).argmax(dim=-1)


def _clear_backgrounds(images: Tensor, seen: Explanation, count: int, faintest: float) -> tuple[Tensor, Tensor]:
    """The images with least on them, and those with their objects painted out. The rest keeps its real detail."""
    backdrop = seen.survey.backdrop
    # A camouflaged object that stayed in would be taught as background.
    cover = torch.maximum(seen.layers.cover, (seen.layers.alpha.amax(dim=1, keepdim=True) / faintest).clamp(max=1))
    emptiest = torch.maximum(cover, backdrop.foreground).sum(dim=(1, 2, 3)).argsort()[:count]
    blobs = (4 * (functional.avg_pool2d(backdrop.foreground[emptiest], 5, 1, 2) - 0.3)).clamp(0, 1)
    taken = functional.max_pool2d(torch.maximum(cover[emptiest], blobs), 3, 1, 1)
    return emptiest, torch.lerp(images[emptiest], backdrop.mean[emptiest], taken)
