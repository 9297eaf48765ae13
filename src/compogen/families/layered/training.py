"""Training the layered model (ours): make real images likely, and then replay. It sees no labels or masks."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from compogen.families.layered.decoder import (
    FIRST_SPREAD,
    LARGEST_LOG_SCALE,
    SPREAD,
    Canvases,
    LayeredDecoder,
    Layers,
    Objects,
    full_precision,
)
from compogen.families.layered.encoder import FIRST_EXCLUSION, LayeredEncoder, Survey, near_an_earlier
from compogen.interfaces.parts import LayersConfig
from compogen.nn.windows import HIDDEN, centred, saliency_loss
from compogen.support.processes import divided, gathered, normal_like, own_share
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


# Replay for the layered model (ours). Each step explains real images, and then builds new scenes from their parts. The
# encoder learns from those scenes, whose answers are known. It then finds objects that it missed, and the decoder,
# which goes on learning from the real images, comes to paint them too.


class ReplaySchedule(NamedTuple):
    """What replay teaches, and how firmly. Lengths are in windows."""

    nearest: float  # between two objects' centres
    exclusion: float  # how near two of the encoder's peaks may be by the end
    kept_guidance: float  # of saliency by the foreground, which makes one blob of objects that touch
    weights: dict[str, float]
    huddled: float = 0.0  # the chance that every second object is set beside the one before it
    most_hidden: float = 1.0  # of an object in a new scene
    backgrounds: float = 1.0  # for each new scene. With fewer, they are the emptier ones.
    faintest: float = 1.0  # the presence from which an object is wholly painted out of a background
    own_mistakes: bool = False  # the reader learns from the aligner's errors, and from saliency's false peaks


APART = ReplaySchedule(
    nearest=0.3,
    exclusion=0.25,
    kept_guidance=0.3,
    weights={"peaks": 0.006, "pose": 1.0, "appearance": 0.1, "absence": 0.03, "scenery": 0.1},
)
# Most mistakes in crowded scenes are two objects read as one, or a camouflaged object read as absent.
OVERLAPPING = ReplaySchedule(
    nearest=0.2,
    exclusion=0.18,
    kept_guidance=0.1,
    weights={"peaks": 0.048, "pose": 4.0, "appearance": 1.6, "absence": 0.6, "scenery": 0.4},
    huddled=0.5,
    most_hidden=0.5,
    backgrounds=1 / 3,
    faintest=0.1,
    own_mistakes=True,
)


def replay_schedule(overlaps: bool) -> ReplaySchedule:
    return OVERLAPPING if overlaps else APART


# An object is replayed in full measure once it makes its image this much likelier, in nats for each pixel of a window.
CONVINCING_GAIN = 0.25
LEAST_VISIBLE = 0.85  # of an object that is replayed, or its hidden part would be learned as its shape
PRESENT_SHARE = 0.9  # of the slots in a new scene, so that absence is taught too
RETEXTURED_SHARE = 0.2  # of its objects, which then show a shape in a texture that it never had
AGREEMENT = 0.3  # the squared difference in colour over which a real pixel gives way to the decoder's
SCALE_SPREAD = 0.12  # of a replayed object's log scale around its own
DEPTH_STEP = 2.5  # between objects, so that one clearly hides another
BESIDE = 0.6  # in windows, the farthest that a huddled object is from its neighbour


class ReplayTargets(NamedTuple):
    """New scenes with known answers, built from the parts of real images."""

    images: Tensor
    background: Tensor  # the code
    objects: Objects
    layers: Layers


@torch.no_grad()
def recombine(
    encoder: LayeredEncoder,
    decoder: LayeredDecoder,
    images: Tensor,
    seen: Explanation,
    count: int,
    schedule: ReplaySchedule,
) -> ReplayTargets:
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
    if schedule.huddled:
        position = _huddle(position, shape.window, schedule).clamp(-reach, reach)
    present = (uniform() < PRESENT_SHARE) & ~near_an_earlier(position, schedule.nearest * shape.window)
    depth = DEPTH_STEP * (uniform().argsort(dim=1) - (size[1] - 1) / 2)
    objects = Objects(position, scale, depth, present.to(scale), appearance)
    canvases = Canvases(colour, ((own.alpha - 0.2) / 0.6).clamp(0, 1), own.pattern)
    layers = decoder.layers(objects, canvases)
    if schedule.most_hidden < 1:
        objects = objects._replace(presence=objects.presence * (_visible(layers) > 1 - schedule.most_hidden))
        layers = decoder.layers(objects, canvases)

    emptiest, cleared = _clear_backgrounds(images, seen, math.ceil(count * schedule.backgrounds), schedule.faintest)
    turns = torch.arange(count, device=images.device) % len(emptiest)
    return ReplayTargets(layers.over(cleared[turns]), seen.survey.background[emptiest[turns]], objects, layers)


def _huddle(position: Tensor, window: float, schedule: ReplaySchedule) -> Tensor:
    turn, far, chance = torch.rand(3, *position.shape[:2], device=position.device)
    angle, distance = math.tau * turn, window * (schedule.nearest + (BESIDE - schedule.nearest) * far)
    beside = position.roll(1, 1) + distance[..., None] * torch.stack([angle.sin(), angle.cos()], dim=-1)
    is_second = torch.arange(position.shape[1], device=position.device) % 2 == 1
    return torch.where(((chance < schedule.huddled) & is_second)[..., None], beside, position)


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


FADE = 0.15  # the share of replay in which its targets take over from the foreground as the guide to objects
OUTLINES_KNOWN = 0.3  # any earlier, classes that are still blobs would be taken for one shape
# In a new scene, each part of the encoder starts this far from the truth: about the error of the part before it.
PEAK_ERROR, POSITION_ERROR, SCALE_ERROR = 0.07, 0.025, 0.05  # the first two in windows
POSITION_MARGIN, SCALE_MARGIN = 0.02, 0.04  # below which an error is squared
PEAK_WIDTH = 0.8  # in cells
AMBIGUOUS = 0.2  # in windows: an empty slot this near an object cannot be expected to read as empty
ASTRAY = 0.15  # in windows: an aligner that errs by more has gone to another object
FLANK = 0.2  # of a true peak's height, above which a cell belongs to it


def replay_terms(encoder: LayeredEncoder, targets: ReplayTargets, schedule: ReplaySchedule) -> dict[str, Tensor]:
    """Each part of the encoder against its known answer. It starts from about where the part before should put it."""
    truth, window = targets.objects, encoder.shape.window
    present = truth.presence
    survey = encoder.survey(targets.images)
    distance = (encoder.centres - truth.position[:, :, None]).norm(dim=-1) / (PEAK_WIDTH * encoder.cell)
    peaks = ((-distance.square() / 2).exp() * present[..., None]).amax(dim=1)

    def about(exact: Tensor, spread: float) -> Tensor:
        return exact + spread * normal_like(exact)

    def off(found: Tensor, wanted: Tensor, margin: float) -> Tensor:
        return functional.smooth_l1_loss(found, wanted, reduction="none", beta=margin)

    position, scale = encoder.align(survey.view, about(truth.position, PEAK_ERROR * window))
    pose = off(position / window, truth.position / window, POSITION_MARGIN).sum(dim=-1)
    pose = pose + off(scale, truth.scale, SCALE_MARGIN) / 2
    place, size = about(truth.position, POSITION_ERROR * window), about(truth.scale, SCALE_ERROR)
    imagined: Tensor | float = 0.0
    if schedule.own_mistakes:
        found = ((position - truth.position).norm(dim=-1) < ASTRAY * window) & (present > 0)
        place, size = place + found[..., None] * (position - truth.position), size + found * (scale - truth.scale)
        imagined = _imagined(encoder, survey, truth, peaks) / present.shape[1]
    read, logits = encoder.read(survey.view, place, size)
    decided = (present > 0) | _is_vacant(truth.position, truth, window)
    absence = functional.binary_cross_entropy_with_logits(logits, present, reduction="none") * decided
    return {
        "peaks": functional.binary_cross_entropy_with_logits(survey.saliency, peaks, reduction="sum") / len(peaks),
        "pose": (pose * present).mean(),
        "appearance": ((read.appearance - truth.appearance).square().mean(dim=-1) * present).mean(),
        "absence": absence.mean() + imagined,
        "scenery": functional.mse_loss(survey.background, targets.background),
    }


def _imagined(encoder: LayeredEncoder, survey: Survey, truth: Objects, peaks: Tensor) -> Tensor:
    """The loss of reading an object at the most salient place that has none."""
    with torch.no_grad():
        position, scale = encoder.align(survey.view, encoder.peaks(survey.saliency - HIDDEN * (peaks > FLANK), 1))
    logits = encoder.read(survey.view, position, scale)[1]
    return (functional.softplus(logits) * _is_vacant(position, truth, encoder.shape.window)).mean()


def _is_vacant(position: Tensor, truth: Objects, window: float) -> Tensor:
    """For each of the positions [batch, place, 2], whether it is clear of every true object."""
    apart = (position[:, :, None] - truth.position[:, None]).norm(dim=-1) > AMBIGUOUS * window
    return (apart | (truth.presence[:, None] == 0)).all(dim=2)


def layered_replay_loss(
    encoder: LayeredEncoder, decoder: LayeredDecoder, images: Tensor, weights: LayersConfig, done: Tensor, scenes: int
) -> Loss:
    schedule, taught = replay_schedule(weights.overlaps), rising(done, 0, FADE)
    encoder.exclusion.copy_(FIRST_EXCLUSION + rising(done, FADE, FADE) * (schedule.exclusion - FIRST_EXCLUSION))
    guidance, trading = 1 - taught * (1 - schedule.kept_guidance), rising(done, OUTLINES_KNOWN, FADE)
    real, seen = layered_loss(encoder, decoder, images, weights, torch.ones_like(done), guidance, trading)
    with torch.no_grad():
        images, seen = gathered((images, seen))
    with full_precision(), divided(scenes):
        terms = replay_terms(encoder, own_share(recombine(encoder, decoder, images, seen, scenes, schedule)), schedule)
    replayed = sum(schedule.weights[name] * term for name, term in terms.items())
    return Loss(real.total + taught * replayed, real.terms | {"lessons": torch.as_tensor(replayed)})
