"""Search for the layered model (ours). Gradients cannot add, drop or rename an object, so it also tries those moves."""

from functools import cached_property

import torch
from torch import Tensor

from compogen.families.layered.decoder import (
    LARGEST_DEPTH,
    POSE_DIM,
    Backdrop,
    Canvases,
    LayeredDecoder,
    LayeredShape,
    Layers,
    Objects,
    full_precision,
)
from compogen.families.layered.encoder import LayeredEncoder, Survey
from compogen.interfaces.image_config import SearchConfig
from compogen.interfaces.parts import LayersConfig
from compogen.inversion.decoding import frozen
from compogen.inversion.familiarity import worst_region
from compogen.inversion.searching import LEAST_GAIN, ROUND, TIE, Descent, SlotPrior
from compogen.nn.windows import HIDDEN, blurred, cut

CANDIDATE = 0.1  # an object of this presence is tried at full strength, and dropped if it does not earn its cost
# The share of an object's pixels that stand out. The rest may look like the background, as black stripes do on gravel.
DISTINCT = 0.7
# Where the encoder is this sure of an object, the background's odds are cut to this. A grey background is so certain of
# its hue that no grey object could outdo it.
SURE, CAMOUFLAGED_ODDS = 0.08, 3.0
MOMENTA = 0.7, 0.99  # Adam's, short because a round has only a few steps
FEWEST_ROUNDS = 2  # a second try at the moves repairs more than further gradient steps do
IN_FRONT = 1.5 * LARGEST_DEPTH  # of any depth that the encoder gives
FIRST_DEPTH = -LARGEST_DEPTH  # a newcomer starts behind the others, so that it can only explain what they do not


def candidates(shape: LayeredShape, latents: Tensor) -> Tensor:
    """The latents with every object wholly present or absent, as search sees them."""
    background, objects = shape.split(latents)
    return shape.join(background, objects._replace(presence=(objects.presence > CANDIDATE).to(latents)))


def _allow_camouflage(encoder: LayeredEncoder, decoder: LayeredDecoder, survey: Survey, guess: Tensor) -> Tensor:
    objects = decoder.shape.split(guess)[1]
    cells = (encoder.centres - objects.position[:, :, None]).norm(dim=-1).topk(4, largest=False).indices
    salient = survey.saliency.gather(1, cells.flatten(1)).view_as(cells).amax(dim=-1).sigmoid()
    cover = decoder.layers(objects._replace(presence=(objects.presence * salient > SURE).to(guess))).cover
    return torch.lerp(survey.backdrop.odds, survey.backdrop.odds.clamp(max=CAMOUFLAGED_ODDS), cover)


def _unpack(scenes: Tensor) -> tuple[Tensor, Backdrop]:
    """A scene is an image with its background's odds as a fourth channel. Search does not change the background."""
    images, odds = scenes.split([3, 1], dim=-3)
    return images, Backdrop(images, odds)


class SceneSearch:
    """It uses no labels. Costs are in nats for each pixel of a window, and each move takes any number of object slots.

    `proposals` typical appearances are tried in each object's place, and `prior_weight` is on an appearance's
    strangeness. An image is left alone once its surprise is below `tolerance`, and no object is in doubt.
    """

    def __init__(
        self,
        encoder: LayeredEncoder,
        decoder: LayeredDecoder,
        prior: SlotPrior,
        settings: SearchConfig,
        costs: LayersConfig,
        tolerance: float,
    ) -> None:
        self.encoder, self.decoder, self.shape, self.prior = encoder, decoder, decoder.shape, prior
        self.settings, self.costs, self.tolerance = settings, costs, tolerance
        self.typical = typical_appearances(prior, self.shape)
        self.descent = Descent(self.cost, MOMENTA, 1e-5)

    @cached_property
    def typical_canvases(self) -> Canvases:
        return self.decoder.canvases(self.typical)

    def __call__(self, images: Tensor, guess: Tensor) -> Tensor:
        """Latents that explain `images` at no higher cost than `guess`. No image's answer depends on the others."""
        with frozen(self.encoder, self.decoder), torch.no_grad(), full_precision():
            presence = self.shape.split(guess)[1].presence
            doubtful = ((presence > CANDIDATE) & (presence < 1 - 2 * CANDIDATE)).any(dim=1)
            rows = ((surprise(self.decoder, self.prior, guess, images) > self.tolerance) | doubtful).nonzero()[:, 0]
            if not len(rows) or not self.settings.steps:
                return guess.clone()
            return guess.index_copy(0, rows, self._rounds(images[rows], guess[rows]))

    def _rounds(self, images: Tensor, guess: Tensor) -> Tensor:
        """Each round after the first takes the images that gained from the last, and are still surprising."""
        encoder, decoder, steps = self.encoder, self.decoder, self.settings.steps
        latents, survey, rows = guess.clone(), encoder.survey(images), torch.arange(len(images), device=images.device)
        scenes = torch.cat([images, _allow_camouflage(encoder, decoder, survey, guess)], dim=1)
        length = min(ROUND, -(-steps // FEWEST_ROUNDS))
        for spent in range(0, steps, length):
            if spent and len(rows):
                rows = rows[surprise(decoder, self.prior, latents[rows], images[rows]) > self.tolerance]
            if not len(rows):
                break
            start, shown = latents[rows], scenes[rows]
            trial = self.round(start, shown, survey.saliency[rows], min(length, steps - spent))
            before, after = self.cost(start, shown), self.cost(trial, shown)
            latents[rows] = torch.where((after < before)[:, None, None], trial, start)
            rows = rows[after < before - LEAST_GAIN * before.abs()]
        return latents

    def cost(
        self, latents: Tensor, scenes: Tensor, _: Tensor | None = None, canvases: Canvases | None = None
    ) -> Tensor:
        with full_precision():
            objects = self.shape.split(latents)[1]
            layers = self.decoder.layers(objects, canvases)
            gain = layers._replace(cover=DISTINCT * layers.cover).gain(*_unpack(scenes))
            earned = (gain - self.costs.area_cost * layers.cover).sum(dim=(1, 2, 3)) / self.shape.window**2
            each = self.costs.object_cost + self.settings.prior_weight * strangeness(objects.appearance, self.typical)
            return (each * objects.presence).sum(dim=1) - earned

    def round(self, latents: Tensor, scenes: Tensor, saliency: Tensor, steps: int) -> Tensor:
        background, objects = self.shape.split(candidates(self.shape, latents))
        objects = self._rename(self._add(objects, scenes, saliency), scenes)
        start = self.shape.join(background, objects)
        rates = [self.settings.learning_rate * (1 - step / steps) for step in range(steps)]
        moved = self.shape.split(self.descent(start, scenes, rates))[1]._replace(presence=objects.presence)
        # No appearance changes from here on, so the canvases are painted once.
        kept, canvases = self._prune(
            self.shape.join(background, moved), scenes, self.decoder.canvases(moved.appearance)
        )
        return self._settle(kept, scenes, canvases)

    def _add(self, objects: Objects, scenes: Tensor, saliency: Tensor) -> Objects:
        """Two more objects: at the most salient place that is still free, and on the largest unexplained foreground."""
        encoder, (images, backdrop) = self.encoder, _unpack(scenes)
        layers = self.decoder.layers(objects)
        near = (encoder.centres - objects.position[:, :, None]).norm(dim=-1) < self.shape.window / 5
        taken = (near & (objects.presence > 0)[..., None]).any(dim=1)
        left = backdrop.foreground * (1 - layers.explained(images, backdrop))
        residual = 4 * (blurred(left[:, 0], encoder.cells, self.shape.window) + 1e-6).log()
        rough = torch.cat([encoder.peaks(saliency - HIDDEN * taken, 1), encoder.peaks(residual, 1)], dim=1)
        view = encoder.view(images, backdrop)
        new = encoder.read(view, *encoder.align(view, rough))[0]
        new = new._replace(presence=torch.ones_like(new.scale), depth=torch.full_like(new.scale, FIRST_DEPTH))
        return Objects(*(torch.cat(parts, dim=1) for parts in zip(objects, new, strict=True)))

    def _rename(self, objects: Objects, scenes: Tensor) -> Objects:
        """Give each object the best of its own appearance and similar typical ones, on the pixels that no other has."""
        shape, decoder = self.shape, self.decoder
        count = min(self.settings.proposals, len(self.typical))
        own = decoder.canvases(objects.appearance)
        layers, spacing = decoder.layers(objects, own), shape.spacing(objects.scale)
        free = 1 - layers.explained(*_unpack(scenes)) * (1 - layers.share)
        free = cut(free.flatten(0, 1)[:, None], objects.position.view(-1, 1, 2), shape.canvas, spacing.view(-1, 1))
        images, backdrop = _unpack(cut(scenes, objects.position, shape.canvas, spacing).flatten(0, 1))

        def merit(colour: Tensor, alpha: Tensor) -> Tensor:
            alone = Layers(colour.flatten(0, 1), DISTINCT * alpha.flatten(0, 1), alpha, alpha)
            return (alone.gain(images, backdrop) * free[:, 0]).sum(dim=(1, 2, 3)).view_as(spacing)

        best, appearance = merit(own.colour, own.alpha), objects.appearance
        for proposal in (objects.appearance @ self.typical.T).topk(count).indices.unbind(-1):
            value = merit(self.typical_canvases.colour[proposal], self.typical_canvases.alpha[proposal])
            better = value > best + TIE * best.abs()
            best, appearance = best.where(~better, value), appearance.where(~better[..., None], self.typical[proposal])
        return objects._replace(appearance=appearance)

    def _prune(self, latents: Tensor, scenes: Tensor, canvases: Canvases) -> tuple[Tensor, Canvases]:
        """Drop the objects that earn least until the rest fit the slots."""
        images = torch.arange(len(latents), device=latents.device)[:, None]

        def only(kept: Tensor) -> tuple[Tensor, Canvases]:
            objects = latents[images, kept + 1]
            return torch.cat([latents[:, :1], objects], dim=1), Canvases(*(part[images, kept] for part in canvases))

        while (count := latents.shape[1] - 1) >= self.shape.slots:
            places = torch.arange(count, device=latents.device)
            others = places[:-1] + (places[:-1] >= places[:, None])  # each row leaves out one object
            costs = [self.cost(trial, scenes, canvases=painted) for trial, painted in map(only, others)]
            latents, canvases = only(others[torch.stack(costs).argmin(dim=0)])
        return latents, canvases

    def _settle(self, latents: Tensor, scenes: Tensor, canvases: Canvases) -> Tensor:
        """Try the scene without each object, and then with each in front of all the others."""
        best = self.cost(latents, scenes, canvases=canvases)
        for dimensions, value in (slice(POSE_DIM - 1, None), 0.0), (slice(3, 4), IN_FRONT):
            for slot in range(1, latents.shape[1]):
                trial = latents.clone()
                trial[:, slot, dimensions] = value
                cost = self.cost(trial, scenes, canvases=canvases)
                better = cost < best - TIE * best.abs()
                latents, best = torch.where(better[:, None, None], trial, latents), torch.where(better, cost, best)
        return latents


def typical_appearances(prior: SlotPrior, shape: LayeredShape) -> Tensor:
    """The layered model's prototypes [count, dim], less those of empty slots. There is always at least one."""
    objects = shape.split(prior.prototypes[:2].transpose(0, 1))[1].map(lambda part: part[:, 0])
    return objects.appearance[objects.presence >= objects.presence.max().clamp(max=0.5)]


def strangeness(appearance: Tensor, typical: Tensor) -> Tensor:
    """Half the mean squared difference from the nearest typical appearance."""
    return 1 - (appearance @ typical.T).amax(dim=-1) / typical.shape[1]


@torch.no_grad()
def surprise(decoder: LayeredDecoder, prior: SlotPrior, latents: Tensor, images: Tensor) -> Tensor:
    """The decoder can fit a new class roughly, with an appearance unlike any in training, so that counts as well."""
    objects = decoder.shape.split(latents)[1]
    strange = objects.presence * strangeness(objects.appearance, typical_appearances(prior, decoder.shape))
    return worst_region(decoder.unexplained(latents, images)) + strange.amax(dim=1)
