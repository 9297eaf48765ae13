"""Training the layered model (ours): make real images likely. It sees no labels or masks."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from compogen.families.layered.decoder import FIRST_SPREAD, SPREAD, LayeredDecoder, Layers, Objects, full_precision
from compogen.families.layered.encoder import LayeredEncoder, Survey
from compogen.interfaces.parts import LayersConfig
from compogen.nn.windows import centred, saliency_loss
from compogen.support.shares import gathered, normal_like, own_share
from compogen.training.loop import Loss

# Shares of training. Until the background is roughly known, nothing says where objects are. And a slot that could be
# empty from the start would stay so.
BACKGROUND_ALONE = 0.1
ALL_PRESENT = 0.15
RAMP = 0.3
MEDIAN_UNTIL = 0.6  # the background's absolute error fades out, as objects bias it
FIRST_NOISE = 0.1  # on appearance codes, low while they still say little
LOGIT_DECAY = 1e-4  # a saturated presence could never change its mind
# The root mean square distance of an outline's pixels from the middle of its canvas, whose edge is at 1.
RADIUS = 0.52
# Fixed weights, each against the negative log-likelihood of a pixel.
SALIENCY, FRAMING, OPACITY = 0.02, 0.2, 0.1
SAME_OUTLINE = 0.92  # intersection over union


class Explanation(NamedTuple):
    """How the model reads a batch of real images."""

    survey: Survey
    objects: Objects
    layers: Layers
    gain: Tensor


def explain(encoder: LayeredEncoder, decoder: LayeredDecoder, images: Tensor) -> Explanation:
    """By a trained model, with none of training's noise."""
    survey = encoder.survey(images)
    objects = encoder.distinct(encoder.find(survey, encoder.shape.slots - 1)[0])
    layers = decoder.layers(objects)
    return Explanation(survey, objects, layers, layers.gain(images, survey.backdrop))


def rising(done: Tensor, start: float, length: float) -> Tensor:
    return ((done - start) / length).clamp(0, 1)


def layered_loss(
    encoder: LayeredEncoder,
    decoder: LayeredDecoder,
    images: Tensor,
    weights: LayersConfig,
    done: Tensor,
    guidance: Tensor | float = 1.0,
    trading: Tensor | None = None,
) -> tuple[Loss, Explanation]:
    """`guidance` scales the loss that points saliency at the foreground. `trading` is the chance of trading shapes."""
    with full_precision():
        survey = encoder.survey(images, backdrop_learns=True)
        objects, logits = encoder.find(survey, encoder.shape.trained_objects)
        objects = objects._replace(presence=1 - rising(done, ALL_PRESENT, RAMP) * (1 - objects.presence))
        objects, ramp = encoder.distinct(objects), rising(done, BACKGROUND_ALONE, RAMP)
        noise = FIRST_NOISE + ramp * (weights.noise - FIRST_NOISE)
        appearance, disagreement = objects.appearance, torch.zeros_like(done)
        if trading is not None:
            appearance, disagreement = trade_shapes(decoder, gathered(objects), trading)
            appearance = own_share(appearance)
        canvases = decoder.canvases(appearance + noise * normal_like(appearance))
        layers, backdrop = decoder.layers(objects, canvases), survey.backdrop
        # Objects must outdo the background as it is, and may not make it worse.
        held = backdrop._replace(odds=backdrop.odds.detach())
        gain = layers.gain(images, held, FIRST_SPREAD + done * (SPREAD - FIRST_SPREAD))

        started, cover, presence = done >= BACKGROUND_ALONE, layers.cover.detach(), objects.presence.detach()
        alpha = canvases.alpha[:, :, 0]
        foreground = backdrop.foreground
        terms = {
            "background": -(backdrop.log_density * (1 - started * cover)).mean(),
            "roughness": functional.l1_loss(decoder.background.texture(survey.background), survey.statistics),
            "saliency": saliency_loss(
                survey.saliency.unflatten(1, encoder.cells), foreground[:, 0], encoder.shape.window
            ),
            "gain": gain.mean(),
            "colour": ((layers.colour - images).square().sum(dim=1, keepdim=True) * cover).mean(),
            "framing": (_misframing(alpha, decoder.radii) * presence).sum(dim=1).mean(),
            "presence": objects.presence.sum(dim=1).mean(),
            "opacity": ((alpha * (1 - alpha)).mean(dim=(2, 3)) * presence).sum(dim=1).mean(),
            "pattern": canvases.pattern.abs().mean(),
            "outline": disagreement,
        }
        of_objects = (
            weights.colour * terms["colour"]
            + FRAMING * terms["framing"]
            + weights.pattern * terms["pattern"]
            + weights.outline * terms["outline"]
            + ramp * (weights.presence * terms["presence"] + OPACITY * terms["opacity"])
            + LOGIT_DECAY * logits.square().mean()
            - terms["gain"]
        )
        median = weights.median * (1 - rising(done, 0, MEDIAN_UNTIL)) * functional.l1_loss(backdrop.mean, images)
        total = terms["background"] + median + terms["roughness"] + guidance * SALIENCY * terms["saliency"]
    logged = {name: terms[name] for name in ("background", "gain", "presence")}
    return Loss(total + started * of_objects, logged), Explanation(survey, objects, layers, gain)


def trade_shapes(decoder: LayeredDecoder, objects: Objects, chance: Tensor) -> tuple[Tensor, Tensor]:
    """Appearances in which objects of one outline have traded shape codes, and how far apart those codes were.

    Whatever else tells two such objects apart can then only be painted from their textures.
    """
    codes, textures = objects.appearance.flatten(0, 1).tensor_split([decoder.shape.shape_dim], dim=1)
    with torch.no_grad():
        outlines = (decoder.outlines(codes) > 0.5).flatten(1) * objects.presence.view(-1, 1)
        shared, areas = outlines @ outlines.T, outlines.sum(dim=1)
        alike = (shared > SAME_OUTLINE * (areas + areas[:, None] - shared)) & (torch.rand_like(shared) < chance)
        itself = torch.eye(len(codes), device=codes.device)
        partner = torch.where(itself > 0, 0.5, alike * (1 + torch.rand_like(shared))).argmax(dim=1)
    traded = codes[partner]
    return torch.cat([traded, textures], dim=1).view_as(objects.appearance), functional.mse_loss(traded, codes)


def _misframing(alpha: Tensor, radii: Tensor) -> Tensor:
    """How far each outline is from the middle of its canvas and from the usual size.

    Place and size then belong to the pose alone, and one class needs one appearance.
    """
    along = centred(alpha.shape[-1], alpha) / (alpha.shape[-1] / 2)
    mass = alpha.sum(dim=(2, 3)) + 1
    offset = ((alpha.sum(dim=3) @ along).square() + (alpha.sum(dim=2) @ along).square()) / mass.square()
    radius = ((alpha * radii.square()).sum(dim=(2, 3)) / mass + 1e-4).sqrt()
    return offset + (radius - RADIUS).square()
