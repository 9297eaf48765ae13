"""Replay for the layered model (ours). Each step explains real images, and then builds new scenes from their parts.

The encoder learns from those scenes, whose answers are known. It then finds objects that it missed, and the decoder,
which goes on learning from the real images, comes to paint them too.
"""

import torch
from torch import Tensor
from torch.nn import functional

from compogen.families.layered.config import LayersConfig
from compogen.families.layered.course import Course, choose_course
from compogen.families.layered.decoder import LayeredDecoder, full_precision
from compogen.families.layered.encoder import FIRST_EXCLUSION, LayeredEncoder, Survey
from compogen.families.layered.latent import Objects
from compogen.families.layered.lessons import Lesson, recombine
from compogen.families.layered.loss import layered_loss, rising
from compogen.nn.saliency import HIDDEN
from compogen.support.shares import divided, gathered, normal_like, own_share
from compogen.training.loop import Loss

FADE = 0.15  # the share of replay in which its lessons take over from the foreground as the guide to objects
OUTLINES_KNOWN = 0.3  # any earlier, classes that are still blobs would be taken for one shape
# In a lesson, each part of the encoder starts this far from the truth: about the error of the part before it.
PEAK_ERROR, POSITION_ERROR, SCALE_ERROR = 0.07, 0.025, 0.05  # the first two in windows
POSITION_MARGIN, SCALE_MARGIN = 0.02, 0.04  # below which an error is squared
PEAK_WIDTH = 0.8  # in cells
AMBIGUOUS = 0.2  # in windows: an empty slot this near an object cannot be expected to read as empty
ASTRAY = 0.15  # in windows: an aligner that errs by more has gone to another object
FLANK = 0.2  # of a true peak's height, above which a cell belongs to it


def lesson_terms(encoder: LayeredEncoder, lesson: Lesson, course: Course) -> dict[str, Tensor]:
    """Each part of the encoder against its known answer. It starts from about where the part before should put it."""
    truth, window = lesson.objects, encoder.shape.window
    present = truth.presence
    survey = encoder.survey(lesson.images)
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
    if course.own_mistakes:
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
        "scenery": functional.mse_loss(survey.background, lesson.background),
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
    course, taught = choose_course(weights.overlaps), rising(done, 0, FADE)
    encoder.exclusion.copy_(FIRST_EXCLUSION + rising(done, FADE, FADE) * (course.exclusion - FIRST_EXCLUSION))
    guidance, trading = 1 - taught * (1 - course.kept_guidance), rising(done, OUTLINES_KNOWN, FADE)
    real, seen = layered_loss(encoder, decoder, images, weights, torch.ones_like(done), guidance, trading)
    with torch.no_grad():
        images, seen = gathered((images, seen))
    with full_precision(), divided(scenes):
        terms = lesson_terms(encoder, own_share(recombine(encoder, decoder, images, seen, scenes, course)), course)
    lessons = sum(course.weights[name] * term for name, term in terms.items())
    return Loss(real.total + taught * lessons, real.terms | {"lessons": torch.as_tensor(lessons)})
