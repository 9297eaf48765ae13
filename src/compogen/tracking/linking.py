"""Gives the objects of a scene's keyframes their tracks.

A pass forwards matches them. A keyframe is labelled only some frames later, in a pass backwards. By then it is known
which tracks lasted, and those that were seen later can be found where the segmenter missed or merged them.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from compogen.tracking.config import TrackerConfig
from compogen.tracking.keyframes import HELD, Keyframe, Samples, cover_of, winners
from compogen.tracking.motion import carried

SCENERY = 0.6  # a track that looks like scenery for this share of its life is not shown
ALONE = 0.7  # a track with less of its region keeps its old patches, or it would learn its neighbour's
MERGED = 0.6  # of a region, that several tracks must be expected in
MEMORY = 0.7  # of a track's look and velocity, that outlasts a keyframe
SURELY_ALIKE = 0.88  # the cosine of two looks that says nothing for or against a match


@dataclass(eq=False)
class Track:
    samples: Samples  # from where it was last found, moved to where they should be now
    look: np.ndarray
    velocity: np.ndarray  # patches a frame
    first: int  # the frame in which it was first found
    last: int
    found: float = 0  # frames, as many for each keyframe as it stands for
    evidence: float = 0  # those, weighted by the segmenter's squared confidence
    scenic: float = 0  # those of them in which it looked like scenery
    is_shown: bool = False

    def is_proven(self, needed: float, config: TrackerConfig) -> bool:
        is_steady = self.found >= config.steady * (self.last - self.first) and (
            self.last > self.first or needed < config.proof
        )
        return self.evidence >= needed and is_steady and self.scenic < SCENERY * self.found


class Matched(NamedTuple):
    keyframe: Keyframe
    time: int
    owners: np.ndarray  # the track [region] of each, and 0 for the background


class Linked(NamedTuple):
    keyframe: Keyframe
    labels: np.ndarray  # int32 [h, w], each pixel's track or 0
    confidences: dict[int, float]  # of the tracks that it shows
    lasting: set[int]  # the tracks that may be shown in this keyframe or later


class Linker:
    def __init__(self, config: TrackerConfig) -> None:
        self.config, self.time, self._names = config, -1, count(1)
        self.tracks: dict[int, Track] = {}
        self._ground: Samples | None = None

    def match(self, keyframe: Keyframe) -> Matched:
        config, steps = self.config, len(keyframe.frames)
        before, self.time = self.time, self.time + steps
        waiting = {name: one for name, one in self.tracks.items() if before - one.last < config.patience}
        suited = self._carry(keyframe, waiting, before)
        masks = [keyframe.regions == region for region in range(1, len(keyframe.confidences))]
        owners = np.zeros(1 + len(masks), np.int32)
        won = winners(suited) if waiting else np.zeros(0, int)
        if waiting and masks:
            scores = self._scores(keyframe, masks, waiting, winners(suited, -np.inf))
            for row, column in zip(*linear_sum_assignment(scores.clip(0), maximize=True), strict=True):
                owners[1 + column] = [*waiting][row] * (scores[row, column] > 0)
            lasting = [
                name for name, one in waiting.items() if one.last == before and one.is_proven(config.proof, config)
            ]
            expected = won * np.isin(won, lasting)
            for region in np.flatnonzero(owners[1:] == 0):
                owners[1 + region] = _of_merged(masks[region], expected, owners)
        owners[1:] = [owner or next(self._names) for owner in owners[1:]]
        missed = [name for name, one in waiting.items() if name not in owners and self._is_in_view(one, name, won)]
        labels = keyframe.labelled(owners, suited, missed)
        for name, whole, confidence in zip(owners[1:].tolist(), masks, keyframe.confidences[1:], strict=True):
            mask, kept = labels == name, waiting[name].samples if name in waiting else None
            self._found(name, keyframe, mask if mask.any() else whole, confidence)
            if kept and mask.sum() < ALONE * whole.sum():
                self.tracks[name].samples = kept
        self._ground = keyframe.patches.under(cover_of(labels == 0))
        return Matched(keyframe, self.time, owners)

    def _carry(self, keyframe: Keyframe, waiting: dict[int, Track], before: int) -> dict[int, np.ndarray]:
        """Moves the tracks on to this keyframe. Gives how well its patches suit each, and the background."""
        if self._ground is None:
            return {}
        config, flows = self.config, [frame.forth for frame in keyframe.frames]
        ground = self._ground._replace(places=carried(self._ground.places, flows))
        suited = {0: keyframe.suits(ground, config.reach, config)}
        for name, track in waiting.items():
            hidden, places = before - track.last, track.samples.places
            moved = places + len(flows) * track.velocity if hidden else carried(places, flows)
            velocity = np.median(moved - places, axis=0) / len(flows)
            track.velocity = velocity if track.first == before else MEMORY * track.velocity + (1 - MEMORY) * velocity
            track.samples = track.samples._replace(places=moved)
            suited[name] = keyframe.suits(track.samples, config.reach + config.swerve * hidden, config)
        return suited

    def _scores(
        self, keyframe: Keyframe, masks: list[np.ndarray], waiting: dict[int, Track], won: np.ndarray
    ) -> np.ndarray:
        """[track, region], above 0 where they may be one object."""
        config, covers = self.config, np.stack([*map(cover_of, masks)])
        expected = (won == np.array([*waiting])[:, None]).astype(np.float32)
        common = expected @ covers.T
        overlaps = common / (expected.sum(axis=1, keepdims=True) + covers.sum(axis=1) - common + 1e-6)
        alike = np.stack([one.look for one in waiting.values()]) @ np.stack([*map(keyframe.look, masks)]).T
        return np.asarray(overlaps + config.look * (alike - SURELY_ALIKE) * (common > 0) - config.match)

    def _is_in_view(self, track: Track, name: int, won: np.ndarray) -> bool:
        is_proven = track.is_proven(self.config.proof, self.config)
        return is_proven and (won == name).sum() >= HELD * len(track.samples.places)

    def _found(self, name: int, keyframe: Keyframe, mask: np.ndarray, confidence: float) -> None:
        samples, look = keyframe.patches.under(cover_of(mask)), keyframe.look(mask)
        track = self.tracks.setdefault(name, Track(samples, look, np.zeros(2, np.float32), self.time, self.time))
        look, frames = (
            MEMORY * track.look + (1 - MEMORY) * look,
            len(keyframe.frames) if self.time else self.config.stride,
        )
        track.samples, track.look, track.last = samples, look / np.linalg.norm(look), self.time
        track.found, track.evidence = track.found + frames, track.evidence + frames * confidence**2
        track.scenic += frames * keyframe.is_scenery(mask, confidence, self.config)

    def label(self, held: list[Matched], wanted: int) -> list[Linked]:
        """The first `wanted` of the keyframes that have been matched and not yet labelled."""
        config, done = self.config, list[Linked]()
        needed = min(config.proof, (self.time + 1) / 4)  # a short scene cannot prove more
        shown = {name for name, one in self.tracks.items() if one.is_shown or one.is_proven(needed, config)}
        seen: dict[int, tuple[Samples, int]] = {}  # where each was in the later keyframe, and when it was found
        for keyframe, time, owners in held[::-1]:
            suited = {name: keyframe.suits(samples, config.reach, config) for name, (samples, _) in seen.items()}
            owners, won = owners.copy(), winners(suited) if suited else np.zeros(len(keyframe.patches.places), int)
            found = dict(zip(owners.tolist(), keyframe.confidences.tolist(), strict=True))
            for region in np.flatnonzero(~np.isin(owners, [0, *shown])):  # a passing part of another, or nothing
                owners[region] = np.bincount(won, cover_of(keyframe.regions == region)).argmax()
            missed = [
                name
                for name, (samples, when) in seen.items()
                if name and name not in found and when - time <= config.held
                if (won == name).sum() >= HELD * len(samples.places)
            ]
            labels, flows = keyframe.labelled(owners, suited, missed), [one.back for one in keyframe.frames[::-1]]
            names = np.flatnonzero(np.bincount(labels.ravel())).tolist()
            later, seen = seen, {}
            for name in {0, *names}:
                mask, whole = labels == name, owners[keyframe.regions] == name
                is_shared = name in missed or (name and name in later and mask.sum() < ALONE * whole.sum())
                samples = later[name][0] if is_shared else keyframe.patches.under(cover_of(mask))
                when = time if name in found else later[name][1]
                seen[name] = samples._replace(places=carried(samples.places, flows)), when
            confidences = {name: found.get(name) or self._guessed(name) for name in names if name}
            done.append(Linked(keyframe, labels, confidences, set(self.tracks)))
        done = done[::-1][:wanted]
        for name in {name for one in done for name in one.confidences}:
            self.tracks[name].is_shown = True
        oldest = held[wanted - 1].time
        self.tracks = {name: one for name, one in self.tracks.items() if oldest - one.last < config.patience}
        return done

    def _guessed(self, name: int) -> float:
        """The confidence of a track where the segmenter did not find it: half its usual."""
        return float(np.sqrt(self.tracks[name].evidence / self.tracks[name].found)) / 2


def _of_merged(mask: np.ndarray, won: np.ndarray, owners: np.ndarray) -> int:
    """Objects that touch make a region that looks like neither. It goes to the largest of them, or else to none."""
    shares = np.bincount(won, (cover := cover_of(mask)) / cover.sum(), owners.max() + 1)
    shares[owners] = 0
    return int(shares.argmax()) if shares.sum() > MERGED and shares.max() < 0.75 * shares.sum() else 0


def link(scene: Iterable[Keyframe], config: TrackerConfig) -> Iterator[Linked]:
    linker, held = Linker(config), list[Matched]()
    for keyframe in scene:
        held.append(linker.match(keyframe))
        if linker.time - held[0].time >= 1.5 * config.held:  # several at once, since each pass goes through all
            ripe = sum(linker.time - one.time >= config.held for one in held)
            yield from linker.label(held, ripe)
            del held[:ripe]
    if held:
        yield from linker.label(held, len(held))
