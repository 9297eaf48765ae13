"""The photo model's two stages, each solved in closed form. They see images and class labels, and never a mask."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from compogen.compositing.scenes import Compositor, Recipe, draw_recipes
from compogen.families.photo.config import PhotoConfig, ReplayingConfig
from compogen.families.photo.readout import Novelty, Readout, held_out_hits
from compogen.interfaces.pictures import Examples
from compogen.metrics.pasting import ALLOWANCE, Harm, unusual_backgrounds
from compogen.segmentation.encoder import SceneEncoder

CHECKED_SCENES = 48
POOR = 0.1  # how much less often pasted objects are named than real images
SUBJECT_VIEW = 1  # the one of `Decomposition.views` that is of a kind with the slots


class Learned(NamedTuple):
    head: Tensor
    novelty: Novelty
    projection: Tensor  # [view, dim, dim], which is the identity before replay
    readouts: dict[bool, Readout]  # by whether search is used; none without labels


def code(views: Tensor, projection: Tensor) -> Tensor:
    """What a readout takes, from views [..., view, dim]."""
    return torch.einsum("...vd,vde->...ve", functional.normalize(views, dim=-1), projection[: views.shape[-2]]).flatten(
        -2
    )


def invariance_projection(originals: Tensor, moved: Tensor, strength: float) -> Tensor:
    """A map [view, dim, dim] for codes [pair, view, dim], which shrinks each direction by how much moving changes it.

    It is (I + strength * C / c)^(-1/2), for the covariance C of the changes and its mean eigenvalue c.
    """
    changes = (moved - originals).transpose(0, 1).double()
    spreads, directions = torch.linalg.eigh(changes.mT @ changes)
    kept = (1 + strength * spreads.clamp(min=0) / spreads.mean(dim=1, keepdim=True).clamp(min=1e-12)).rsqrt()
    return (directions * kept[:, None] @ directions.mT).float()


def fit(encoder: SceneEncoder, config: PhotoConfig, train: Examples, val: Examples, is_wide: bool = False) -> Learned:
    """A subject that `is_wide` is all of the dataset's foreground, with what its objects hold or stand on."""
    head = encoder.learn_foreground(train, len(train), is_wide)
    encoder = encoder.with_foreground(head)
    summaries = (
        torch.tensor(
            [*encoder.each("features", lambda one: encoder.patches(one).summary.tolist(), examples, len(examples))]
        )
        for examples in (train, val)
    )
    novelty = Novelty.fit(next(summaries), next(summaries), config.flagged, config.readout)
    unchanged = torch.eye(encoder.backbone.width).repeat(3, 1, 1)
    readouts = {}
    if train.classes is not None:
        for search in (False, True):
            codes = code(_views(encoder, train, search), unchanged)
            readouts[search] = Readout.fit(codes, torch.from_numpy(train.classes), config.readout)
    return Learned(head, novelty, unchanged, readouts)


def replay(
    encoder: SceneEncoder, config: PhotoConfig, learned: Learned, train: Examples, val: Examples
) -> tuple[Learned, str]:
    """Also a sentence on what it did."""
    sources, moved = _replayed_views(encoder, config, train, config.replay.scenes, "replay")
    if not sources:
        return learned, "Replay changed nothing: fewer than two training images have both an object and a background."
    views = {search: _views(encoder, train, search) for search in (False, True)}
    here, there = (functional.normalize(part, dim=2) for part in (views[True][sources], moved))
    projection = invariance_projection(here, there, config.replay.strength)
    plain = code(views[True], learned.projection)
    if harm := pasting_harm(encoder, config, train, plain, code(torch.cat([views[True], moved]), projection), sources):
        wide = learned if len(learned.head) else fit(encoder, config, train, val, is_wide=True)
        return wide, f"{harm} The readout was fitted on the whole foreground of the real images."
    readouts = {}
    if train.classes is not None:
        for search, real in views.items():
            codes = code(torch.cat([real, moved[:, : real.shape[1]]]), projection)
            readouts[search] = Readout.fit(codes, torch.from_numpy(train.classes), config.readout, sources)
    note = f"Replay put {len(sources):,} objects on other backgrounds.{_drift_note(encoder, config, val, projection)}"
    return learned._replace(projection=projection, readouts=readouts), note


def pasting_harm(
    encoder: SceneEncoder, config: ReplayingConfig, train: Examples, real: Tensor, replayed: Tensor, sources: list[int]
) -> str:
    """Why replay would do harm, or nothing. `real` codes are of the images, and `replayed` ones of the scenes too."""
    if train.classes is None or (train.classes.sum(axis=1) != 1).any() or train.classes.any(axis=0).sum() < 2:
        return ""
    classes, labels = torch.from_numpy(train.classes), train.classes.argmax(axis=1)
    before = held_out_hits(real, classes, config.readout).float().numpy()
    after, pasted = np.split(held_out_hits(replayed, classes, config.readout, sources).float().numpy(), [len(train)])
    grounds = encoder.each("backgrounds", lambda one: encoder(one, True, close_up=False).slots[0], train, len(train))
    is_unusual = unusual_backgrounds(functional.normalize(torch.stack([*grounds])).numpy(), labels)
    harm = Harm.of(before - after, labels, np.arange(len(train)), is_unusual)
    # Where the cut-outs alone tell the class poorly, replay must show that it helps.
    if harm.is_within(ALLOWANCE * (after.mean() - pasted.mean() < POOR)):
        return ""
    return f"Replay was tried and left out, since these classes need more than their cut-outs. {harm}"


def compositor(encoder: SceneEncoder, config: ReplayingConfig, examples: Examples) -> Compositor:
    return Compositor(examples.__getitem__, lambda place: encoder.subject(examples[place]), config.replay)


def replay_recipes(encoder: SceneEncoder, config: ReplayingConfig, examples: Examples, most: int) -> list[Recipe]:
    """No more than there are images with a class, an object and a background."""
    masks = [*encoder.each("finding objects", encoder.subject, examples, len(examples))]
    usable = Compositor(examples.__getitem__, masks.__getitem__, config.replay).usable(np.arange(len(examples)))
    classes = None
    if examples.classes is not None:
        usable, classes = usable[examples.classes[usable].any(axis=1)], examples.classes.argmax(axis=1)
    return draw_recipes("varied", usable, classes, min(most, len(usable)), config.seed)


def _views(encoder: SceneEncoder, examples: Examples, search: bool) -> Tensor:
    title = "search" if search else "encoding"
    return torch.stack([*encoder.each(title, lambda picture: encoder(picture, search).views, examples, len(examples))])


def _replayed_views(
    encoder: SceneEncoder, config: PhotoConfig, examples: Examples, most: int, title: str
) -> tuple[list[int], Tensor]:
    """Which example gave each scene its object, and that object's views [scene, view, dim] there."""

    def views(recipe: Recipe) -> Tensor:
        scene = compositor(encoder, config, examples)(recipe)
        return torch.cat([encoder.views(scene), encoder.close_up(scene)[None]])

    if not (recipes := replay_recipes(encoder, config, examples, most)):
        return [], torch.empty(0)
    return [one.source for one in recipes], torch.stack([*encoder.each(title, views, recipes, len(recipes))])


def _drift_note(encoder: SceneEncoder, config: PhotoConfig, val: Examples, projection: Tensor) -> str:
    """A check that needs no labels, on objects that replay never saw."""
    sources, moved = _replayed_views(encoder, config, val, CHECKED_SCENES, "checking replay")
    if len(sources) < 2:
        return ""
    here, there = (
        functional.normalize(views[:, SUBJECT_VIEW], dim=1) for views in (_views(encoder, val, True)[sources], moved)
    )
    before, after = (
        float(((here - there) @ change).square().sum(dim=1).mean() / (2 * (here @ change).var(dim=0).sum()))
        for change in (torch.eye(here.shape[1]), projection[SUBJECT_VIEW])
    )
    return (
        f" On val, moving an object changes its slot by {before:.0%} of the squared distance between two objects "
        f"before replay, and by {after:.0%} after."
    )
