"""Chooses how far a repair goes, on real images. Pasted ones would reward fitting the pasting."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from compogen.auditing.classifiers.viewer import by_class
from compogen.auditing.models.interface import Layer
from compogen.auditing.repair.refitting import Refitter, WeightedFeatures
from compogen.metrics.intervals import balancing
from compogen.metrics.pasting import ALLOWANCE, Harm, class_mean

STRENGTHS = 0.0, 0.25, 0.5, 0.75, 1.0
DOUBTFUL = 0.25  # the strength where even the gentle refit costs more
CLEARLY = 1.65  # standard errors


class Step(NamedTuple):
    real: float  # the share of the weight that is not on pasted images
    decay: float
    invariance: float  # the penalty on how much pasting an object elsewhere changes the logits


# The first suits objects that tell the class alone, and the second those that need their surroundings. Steps between
# them did harm that cross-validation could not see.
BOLD, GENTLE = Step(0.2, 3, 1), Step(0.9, 0.03, 0)
NARROW = 0.5  # the gentle step's strength, where the cut-outs cannot be widened
UNPASTED = Step(1, 0.3, 0)
DECAYS = 10, 3, 1, 0.3  # where nothing is pasted
EDIT_INVARIANCE = 3.0  # other edits leave the object whole, so they should change nothing


class Seen(NamedTuple):
    """Images as the last layer gets them."""

    features: Tensor
    classes: np.ndarray
    origins: np.ndarray  # the image whose object each shows

    def hits(self, layer: Layer, members: Tensor) -> np.ndarray:
        return np.asarray(by_class(layer.logits(self.features), members).argmax(dim=1).numpy() == self.classes)

    def accuracy(self, layer: Layer, members: Tensor) -> float:
        return float(balancing(self.classes) @ self.hits(layer, members))


def _joined(*parts: Seen) -> Seen:
    features, classes, origins = zip(*parts, strict=True)
    return Seen(torch.cat(features), np.concatenate(classes), np.concatenate(origins))


def _scatter(seen: Seen) -> Tensor:
    """The covariance among the versions of one image."""
    _, places, counts = map(torch.from_numpy, np.unique(seen.origins, return_inverse=True, return_counts=True))
    means = torch.zeros(len(counts), seen.features.shape[1]).index_add_(0, places, seen.features) / counts[:, None]
    changes = seen.features - means[places]
    return changes.T @ changes / max(1, len(places) - len(counts))


class Training(NamedTuple):
    unedited: Seen
    edited: Seen | None  # with every mended pattern but the background scattered over the classes
    pasted: Seen | None  # on other backgrounds too
    unusual: np.ndarray  # the images whose backgrounds are least usual for their classes
    wider: Callable[[], Seen | None] | None = None  # gives `pasted` with what the objects hold or stand on

    @property
    def real(self) -> Seen:
        return self.edited or self.unedited

    def examples(self, share: float) -> WeightedFeatures:
        """The real ones, with that share of the weight, and then the pasted."""
        parts = [(self.real, share), (self.pasted, 1 - share)] if self.pasted else [(self.real, 1.0)]
        features, classes, origins = _joined(*(seen for seen, _ in parts))
        weights = np.concatenate([weight * balancing(seen.classes) for seen, weight in parts])
        return WeightedFeatures(features, classes, weights, origins)

    def nuisance(self, invariance: float) -> Tensor | None:
        parts = [EDIT_INVARIANCE * _scatter(_joined(self.unedited, self.edited))] if self.edited else []
        parts += [invariance * _scatter(self.pasted)] if self.pasted and invariance else []
        return torch.stack(parts).sum(dim=0) if parts else None


class Choice(NamedTuple):
    full: Layer
    strength: float
    why: str
    real: float = 1.0  # as in its `Step`
    is_wide: bool = False

    def layer(self, original: Layer) -> Layer:
        return between(original, self.full, self.strength)


def between(original: Layer, full: Layer, strength: float) -> Layer:
    return Layer(*(torch.lerp(old, new, strength) for old, new in zip(original, full, strict=True)))


def _mean(values: np.ndarray, seen: Seen) -> tuple[float, float]:
    return class_mean(values, seen.classes, seen.origins)


class _Refit(NamedTuple):
    choice: Choice
    allowance: float
    is_sound: bool


def _refits(refitter: Refitter, training: Training) -> Iterator[_Refit]:
    """The best first, each judged on the images that its folds left out."""
    real, pasted = training.real, training.pasted
    if pasted is None:
        examples = training.examples(1)
        fits = refitter.fits(examples, DECAYS, training.nuisance(0))
        why = "Cross-validation chose the weight decay."
        for fit in sorted(fits, key=lambda fit: -examples.weights @ fit.hits):
            yield _Refit(Choice(fit.layer, 1, why), ALLOWANCE, True)
        return

    def fitted(training: Training, step: Step) -> tuple[Layer, np.ndarray]:
        (fit,) = refitter.fits(training.examples(step.real), [step.decay], training.nuisance(step.invariance))
        return fit.layer, fit.hits.astype(float)

    plain, is_unusual = fitted(training, UNPASTED)[1], np.isin(real.origins, training.unusual)
    for step in BOLD, GENTLE:
        if is_wide := bool(step is GENTLE and training.wider and (wide := training.wider())):
            training = training._replace(pasted=wide)
            plain = fitted(training, UNPASTED)[1]
        layer, hits = fitted(training, step)
        lost, lost_pasted = np.split(plain - hits, [len(real.classes)])
        harm = Harm.of(lost, real.classes, real.origins, is_unusual)
        allowance = max(ALLOWANCE, -_mean(lost_pasted, training.pasted or pasted)[0] / 2)
        why = "Objects were moved with all of their foreground. " * is_wide
        why += f"Real images have {step.real:.0%} of the weight. {harm}"
        is_sound = harm.is_within(ALLOWANCE) and _mean(lost, real)[0] <= allowance
        # Holding the gentle refit back would also keep the patterns that were mended without any pasting.
        is_needed = step is GENTLE and training.edited is not None
        is_sound, strength = is_sound or is_needed, 1 if step is BOLD or is_wide or is_needed else NARROW
        yield _Refit(Choice(layer, strength, why, step.real, is_wide), allowance, is_sound)


def choose(
    refitter: Refitter, training: Training, val: Seen | None, check: Seen | None, strength: float | None
) -> Choice:
    """The boldest refit that does no harm, as far as `val` bears it out. Where there is a `check`, that decides."""
    refits = list(_refits(refitter, training)) if check else _refits(refitter, training)
    for refit in refits:
        if refit.is_sound:
            break
    choice, original, members = refit.choice, refitter.original, refitter.members

    def is_borne_out(strength: float) -> bool:
        """The original may know more than these training images can teach."""
        if val is None:
            return True
        before, after = (val.hits(layer, members) for layer in (original, between(original, choice.full, strength)))
        lost, error = _mean(before.astype(float) - after, val)
        return lost - CLEARLY * error <= refit.allowance

    if strength is not None:
        choice = choice._replace(strength=strength, why=f"{choice.why} You set the strength to {strength:g}.")
    else:
        limit = choice.strength if refit.is_sound else DOUBTFUL
        most = max(one for one in STRENGTHS if one <= limit and is_borne_out(one))
        reason = "A stronger one does harm on val" if most < limit else "The evidence for a stronger one is weak"
        why = f"{choice.why} The repair's strength is {most:g}." + f" {reason}." * (most < 1)
        choice = choice._replace(strength=most, why=why)
    if check is None:
        return choice
    strengths = STRENGTHS if strength is None else (strength,)
    options = [choice, *(one.choice._replace(strength=each) for each in strengths for one in refits)]
    best = max(options, key=lambda one: check.accuracy(one.layer(original), members))  # of equals, the first
    before, after = (check.accuracy(layer, members) for layer in (original, best.layer(original)))
    images = f"Your {len(check.classes):,} check images chose a strength of {best.strength:g}"
    return best._replace(why=f"{images}, at which they go from {before:.1%} to {after:.1%}.")
