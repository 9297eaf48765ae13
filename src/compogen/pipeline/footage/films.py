"""The report's pictures of tracks, roll-outs and pairs."""

from collections.abc import Iterable, Sequence

import numpy as np
from PIL import Image, ImageDraw

from compogen.data.io.images import pad_to_fit
from compogen.data.io.overlays import at_side, overlay
from compogen.data.store.dataset import Dataset
from compogen.interfaces.footage import Followed, FootageModel, PairedFrames
from compogen.runs.report_content import Gallery, Strip

FILM_SIDE, GALLERY_SIDE = 420, 240
FILMED, SHOWN = 2, 5
RING = 5  # its radius in pixels


def _tiles(pictures: Iterable[Image.Image], like: Image.Image, side: int) -> np.ndarray:
    """All of one shape, since clips may differ."""
    width, height = at_side(like, side).size
    return np.array([pad_to_fit(one, (height, width), Image.Resampling.BICUBIC, (255, 255, 255)) for one in pictures])


def _ringed(picture: Image.Image, centres: np.ndarray) -> Image.Image:
    small = at_side(picture, FILM_SIDE)
    for x, y in centres[~np.isnan(centres[:, 0])] * small.width / picture.width:
        ImageDraw.Draw(small).ellipse((x - RING, y - RING, x + RING, y + RING), outline="yellow", width=2)
    return small


def rollout_film(model: FootageModel, dataset: Dataset, clips: Sequence[Followed]) -> Gallery:
    """From evenly spaced frames that have objects, a past and a future. There must be one."""
    context, horizon = model.config.context, model.config.horizon
    starts = [
        (clip, at) for clip in clips for at in np.unique(clip.tracks.frames) if 0 < at < len(clip.frames) - horizon
    ]
    starts = [(clip, at) for clip, at in starts if at >= context - 1] or starts
    chosen = [starts[(2 * number + 1) * len(starts) // (2 * FILMED)] for number in range(min(FILMED, len(starts)))]
    like, truths, guesses = dataset.picture(chosen[0][0].frames[0]), [], []
    for clip, at in chosen:
        rows = clip.tracks.rows(at)
        true = [dataset.picture(frame) for frame in clip.frames[at : at + horizon + 1]]
        drawn = [true[0], *model.composed(true[0], clip.masks[at], model.ahead(clip.tracks)[rows])]
        centres = np.concatenate(clip.tracks.paths(1, horizon), axis=1)[rows, :, :2].swapaxes(0, 1)
        truths.append(_tiles(map(_ringed, true, centres), like, FILM_SIDE))
        guesses.append(_tiles(map(_ringed, drawn, centres), like, FILM_SIDE))
    captions = ["last frame seen", *(f"step {step}" for step in range(1, horizon + 1))]
    strips = [Strip.reel("truth", np.stack(truths), captions), Strip.reel("predicted", np.stack(guesses), captions)]
    text = (
        "The objects of the last frame seen are cut out, and pasted where the model expects them. Rings mark where "
        "their tracks went. An object that enters later is not foreseen."
    )
    return Gallery(title="Roll-out", text=text, strips=strips)


def track_gallery(dataset: Dataset, clips: Sequence[Followed], horizon: int) -> Gallery:
    clip = max(clips, key=lambda one: len(one.frames))
    step = max(1, min(horizon, (len(clip.frames) - 1) // (SHOWN - 1)))
    shown = range(len(clip.frames))[::step][:SHOWN]
    pictures = [overlay(at_side(dataset.picture(clip.frames[at]), GALLERY_SIDE), clip.masks[at]) for at in shown]
    strip = Strip.of("tracks", np.array(pictures), [f"frame {at}" for at in shown])
    text = "The start of a held-out clip. Position errors mean something only if each object keeps its colour."
    return Gallery(title="Tracks", text=text, strips=[strip])


def pair_gallery(scene: PairedFrames, control: PairedFrames) -> Gallery:
    captions = ["before", *(f"object {number + 1} moved" for number in range(len(scene.after)))][:SHOWN]
    strips = [
        Strip.of(label, _tiles([one.before, *one.after][:SHOWN], one.before, GALLERY_SIDE), captions)
        for label, one in (("pairs", scene), ("control", control))
    ]
    text = (
        "Tracked objects are pasted at random places on a held-out frame, and one is moved. The control has the same "
        "outlines and moves, filled with the ground that each object was cut from, so only pasting can be read there."
    )
    return Gallery(title="Pairs for separability", text=text, strips=strips)
