"""The photo model's two stages, each solved in closed form. They see pictures and class labels, and never a mask."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from compogen.families.photo.decoder import Part
from compogen.families.photo.encoder import SceneEncoder
from compogen.families.photo.foreground import fit_head, moments
from compogen.families.photo.readout import Novelty, Readout
from compogen.families.photo.replay import draw_pairs, replayed, steadying
from compogen.interfaces.pictures import Examples
from compogen.support.processes import divided_map
from compogen.support.progress import progress
from compogen.support.threads import in_threads

Item = TypeVar("Item")
Result = TypeVar("Result")
USABLE_AREA = 0.01, 0.85  # a subject that is smaller, or leaves less background, is not replayed
CHECKED_SCENES = 48
SUBJECT_VIEW = 1  # the one of `Scene.views` that is of a kind with the slots


class Learned(NamedTuple):
    head: Tensor
    novelty: Novelty
    steadying: Tensor  # [view, dim, dim], which is the identity before replay
    readouts: dict[bool, Readout]  # by whether search is used; none without labels


def code(views: Tensor, steadying: Tensor) -> Tensor:
    """What a readout takes, from views [..., view, dim]."""
    return torch.einsum("...vd,vde->...ve", functional.normalize(views, dim=-1), steadying[: views.shape[-2]]).flatten(
        -2
    )


def each(
    title: str, work: Callable[[Item], Result], items: Iterable[Item], count: int, encoder: SceneEncoder | None = None
) -> Iterator[Result]:
    """Give the `encoder` that `work` calls, so that a GPU gets whole batches. Several processes divide the items."""
    with progress(title, count) as advance:
        for result in divided_map(partial(encoder.map if encoder else in_threads, work), items):
            advance(1)
            yield result


def fit(encoder: SceneEncoder, train: Examples, val: Examples) -> Learned:
    head = fit_head(each("features", lambda picture: moments(encoder.patches(picture)), train, len(train), encoder))
    encoder = replace(encoder, head=head)
    summaries = (
        torch.tensor([*divided_map(partial(encoder.map, lambda one: encoder.patches(one).summary.tolist()), examples)])
        for examples in (train, val)
    )
    novelty = Novelty.fit(next(summaries), next(summaries), encoder.config.flagged)
    unchanged = torch.eye(encoder.backbone.width).repeat(3, 1, 1)
    readouts = {}
    if train.classes is not None:
        for search in (False, True):
            codes = code(_views(encoder, train, search), unchanged)
            readouts[search] = Readout.fit(codes, torch.from_numpy(train.classes), encoder.config.readout)
    return Learned(head, novelty, unchanged, readouts)


def replay(encoder: SceneEncoder, learned: Learned, train: Examples, val: Examples) -> tuple[Learned, str]:
    """Also a sentence on what it did."""
    config = encoder.config
    sources, moved = _replayed_views(encoder, train, config.replay.scenes, "replay")
    if not sources:
        return learned, "Replay changed nothing: fewer than two training pictures have both an object and a background."
    views = {search: _views(encoder, train, search) for search in (False, True)}
    here, there = (functional.normalize(part, dim=2) for part in (views[True][sources], moved))
    steadied = steadying(here, there, config.replay.strength)
    readouts = {}
    if train.classes is not None:
        for search, real in views.items():
            codes = code(torch.cat([real, moved[:, : real.shape[1]]]), steadied)
            readouts[search] = Readout.fit(codes, torch.from_numpy(train.classes), config.readout, sources)
    note = f"Replay put {len(sources):,} objects on other backgrounds.{_drift_note(encoder, val, steadied)}"
    return learned._replace(steadying=steadied, readouts=readouts), note


def replay_pairs(encoder: SceneEncoder, examples: Examples, count: int) -> list[tuple[int, int]]:
    measured = partial(encoder.map, lambda picture: float(encoder(picture, True).subject.float().mean()))
    areas = np.array([*divided_map(measured, examples)])
    usable, classes = (areas > USABLE_AREA[0]) & (areas < USABLE_AREA[1]), None
    if examples.classes is not None:
        usable, classes = usable & examples.classes.any(axis=1), examples.classes.argmax(axis=1)
    return draw_pairs(classes, np.flatnonzero(usable), count, encoder.config.seed)


def _views(encoder: SceneEncoder, examples: Examples, search: bool) -> Tensor:
    title = "search" if search else "encoding"
    return torch.stack([*each(title, lambda picture: encoder(picture, search).views, examples, len(examples), encoder)])


def _replayed_views(encoder: SceneEncoder, examples: Examples, count: int, title: str) -> tuple[list[int], Tensor]:
    """Which example gave each scene its object, and that object's views [scene, view, dim] there."""

    def views(pictures: tuple) -> Tensor:
        source, host = (Part.of(picture, encoder(picture, True).subject.numpy()) for picture in pictures)
        scene = replayed(source, host, encoder.config.replay.relight)
        return torch.cat([encoder.views(scene), encoder.close_up(scene)[None]])

    if not (pairs := replay_pairs(encoder, examples, count)):
        return [], torch.empty(0)
    pictures = ((examples[source], examples[host]) for source, host in pairs)
    return [source for source, _ in pairs], torch.stack([*each(title, views, pictures, len(pairs), encoder)])


def _drift_note(encoder: SceneEncoder, val: Examples, steadied: Tensor) -> str:
    """A check that needs no labels, on objects that replay never saw."""
    sources, moved = _replayed_views(encoder, val, CHECKED_SCENES, "checking replay")
    if len(sources) < 2:
        return ""
    here, there = (
        functional.normalize(views[:, SUBJECT_VIEW], dim=1) for views in (_views(encoder, val, True)[sources], moved)
    )
    before, after = (
        float(((here - there) @ change).square().sum(dim=1).mean() / (2 * (here @ change).var(dim=0).sum()))
        for change in (torch.eye(here.shape[1]), steadied[SUBJECT_VIEW])
    )
    return (
        f" On val, moving an object changes its slot by {before:.0%} of the squared distance between two objects "
        f"before replay, and by {after:.0%} after."
    )
