"""What the segmenter finds in a keyframe, and how well its patches suit the objects of another."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple, Self

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from compogen.segmentation.encoder import SceneEncoder
from compogen.tracking.close_ups import with_close_up
from compogen.tracking.config import TrackerConfig
from compogen.tracking.motion import CELL, SAMPLED, SPEED, Frame, Span, by_patch, coordinates, without_specks

SHADES = 6  # of each colour, in a histogram
UNLIKE = 0.35  # a patch that suits a track less is not guessed to be its own
CORNERS = [3, 3, -4, -4], [3, -4, 3, -4]
FILLED = 0.5  # of a patch, for it to stand for its object
HELD = 0.3  # of a track's patches must be its own again, for it to be in view


class Samples(NamedTuple):
    """Some patches of a keyframe."""

    features: Tensor  # [patch, dim], of length one
    colours: Tensor  # [patch, 3], from 0 to 1
    places: np.ndarray  # [patch, (x, y)], in patches

    def under(self, cover: np.ndarray) -> "Samples":
        """Those that a mask fills, or the fullest."""
        chosen = np.flatnonzero(cover >= min(FILLED, cover.max()))
        return Samples(self.features[chosen], self.colours[chosen], self.places[chosen])


@dataclass(frozen=True, eq=False)
class Keyframe:
    frames: list[Frame]  # since the keyframe before, and with this one
    regions: np.ndarray  # uint8 [h, w], the segmenter's objects
    confidences: np.ndarray  # [region], the background's included
    features: Tensor  # [row, column, dim], as the backbone gives them
    patches: Samples

    @classmethod
    def of(cls, span: Span, encoder: SceneEncoder, config: TrackerConfig) -> Self:
        (scene, features), pixels = encoder.with_features(span.picture), span.frames[-1].pixels
        colours = torch.from_numpy(by_patch(pixels)).flatten(0, 1) / 255
        places = coordinates(pixels.shape)[SAMPLED].reshape(-1, 2) / CELL
        patches = Samples(functional.normalize(features.flatten(0, 1).float()), colours, places)
        found = scene.mask(pixels.shape[:2]), np.r_[0, scene.confidences.numpy()]
        return cls(span.frames, *with_close_up(*found, span, encoder, config), features, patches)

    def likeness(self, other: "Keyframe") -> float:
        """The mean cosine of a patch with its best match in the other frame, wherever that lies."""
        first, second = (one.features.flatten(0, 1).float() for one in (self, other))
        centre = torch.cat([first, second]).mean(dim=0)
        first, second = (functional.normalize(part - centre, dim=1) for part in (first[::3], second))
        return float((first @ second.T).amax(dim=1).mean())

    def suits(self, samples: Samples, reach: float, config: TrackerConfig) -> np.ndarray:
        """[row, column]: how like the best of those samples each patch is."""
        own = self.patches
        apart = torch.cdist(torch.from_numpy(own.places), torch.from_numpy(samples.places)) / reach
        costs = config.colour * torch.cdist(own.colours, samples.colours) + config.distance * apart.square().log1p()
        return (own.features @ samples.features.T - costs).amax(dim=1).view(self.features.shape[:2]).numpy()

    def look(self, mask: np.ndarray) -> np.ndarray:
        """A vector of length one, from the colours and the mean features under a mask."""
        counts = cv2.calcHist([self.frames[-1].pixels], [0, 1, 2], mask.view(np.uint8), [SHADES] * 3, [0, 256] * 3)
        parts = np.sqrt(counts.ravel()), cover_of(mask) @ self.patches.features.numpy()
        return np.concatenate([part / (np.linalg.norm(part) + 1e-6) for part in parts]) / 2**0.5

    def is_scenery(self, mask: np.ndarray, confidence: float, config: TrackerConfig) -> bool:
        """A road or a façade streams through a corner of the frame. A lawn is large, still and doubtful."""
        frame, inside = self.frames[-1], mask[SAMPLED]
        if not inside.any():
            return False
        here, there = coordinates(mask.shape)[SAMPLED][inside], frame.back[SAMPLED][inside]
        streams, moves = (
            np.median(np.abs(there - still).max(axis=1)) > SPEED
            for still in (here, cv2.perspectiveTransform(here[None], frame.camera)[0])
        )
        if mask[CORNERS].any():
            # Before a still camera, what flows there is an object that moves.
            return bool((streams and (frame.camera != np.eye(3)).any()) or confidence < config.sure[1])
        return bool(len(here) > config.large and not moves and confidence < config.sure[0])

    def labelled(self, owners: np.ndarray, suited: Mapping[int, np.ndarray], missed: list[int]) -> np.ndarray:
        """The track [h, w] of each pixel: its region's owner, unless a track that the segmenter missed suits it more.

        Args:
            owners: [region], with 0 for the background.
            suited: By track and for the background, from `suits`.
            missed: The tracks that own no region.
        """
        labels, size = owners[self.regions], self.regions.shape[::-1]
        if not missed:
            return labels
        best = np.full(labels.shape, np.inf, np.float32)
        for track in suited.keys() & owners.tolist():
            np.copyto(best, cv2.resize(suited[track], size), where=labels == track)
        for track in missed:
            own = cv2.resize(suited[track], size)
            np.putmask(labels, without_specks(own > best.clip(UNLIKE)), track)
            np.copyto(best, own, where=labels == track)
        return labels


def cover_of(mask: np.ndarray) -> np.ndarray:
    """The share [patch] of each patch that a mask [h, w] covers."""
    return by_patch(255 * mask.view(np.uint8)).ravel() / np.float32(255)


def winners(suited: Mapping[int, np.ndarray], least: float = UNLIKE) -> np.ndarray:
    """The track [patch] that suits each patch best, or 0."""
    scores = np.stack([*suited.values()]).reshape(len(suited), -1)
    return np.asarray(np.array([*suited])[scores.argmax(axis=0)] * (scores.max(axis=0) > least))
