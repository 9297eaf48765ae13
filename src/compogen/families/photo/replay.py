"""Replay: discovered objects on other backgrounds, and the change that gives an object one slot wherever it stands."""

import numpy as np
import torch
from PIL import Image
from scipy import ndimage
from torch import Tensor

from compogen.families.photo.decoder import Part, Shift, compose

RIM = 0.008  # of the picture's side: about how far a mask is off


class Pairing:
    """Each class gives objects equally often, and puts them evenly on the backgrounds of all classes, its own too.

    Hosts from other classes alone would teach the opposite shortcut, and make seams a cue.
    """

    def __init__(self, pictures: np.ndarray, classes: np.ndarray | None, rng: np.random.Generator) -> None:
        """Two or more `pictures`, as indices into `classes`."""
        kinds = np.zeros(len(pictures)) if classes is None else classes[pictures]
        self._groups = [rng.permutation(pictures[kinds == kind]) for kind in rng.permutation(np.unique(kinds))]
        self._pictures = pictures

    def __call__(self, number: int, rng: np.random.Generator) -> tuple[int, int]:
        """The pictures that give scene `number` its object and its background."""
        turn, own = divmod(number, len(self._groups))
        lap, place = divmod(turn, len(self._groups[own]))
        source, hosts = self._groups[own][place], self._groups[(own + place + lap) % len(self._groups)]
        hosts = hosts if (hosts != source).any() else self._pictures
        return int(source), int(rng.choice(hosts[hosts != source]))


def draw_pairs(classes: np.ndarray | None, usable: np.ndarray, count: int, seed: int) -> list[tuple[int, int]]:
    """Up to `count` scenes of a `Pairing`, and no more than there are pictures."""
    if len(usable) < 2:
        return []
    rng = np.random.default_rng(seed)
    pairing = Pairing(usable, classes, rng)
    return [pairing(number, rng) for number in range(min(count, len(usable)))]


def replayed(source: Part, host: Part, relight: float, zoom: float = 1.0, shift: Shift = (0, 0)) -> Part:
    """The source's subject in the host's picture, with a rim of the new background in the place of the old one's."""
    width = 2 * max(1, round(RIM * np.sqrt(source.inside.size))) + 1
    core = ndimage.minimum_filter(np.asarray(source.mask), width)
    is_thin = (core > 127).sum() < source.inside.sum() / 2
    scene = compose(source if is_thin else Part(source.picture, Image.fromarray(core)), host, relight, zoom, shift)
    return Part(scene.picture, Image.fromarray(ndimage.maximum_filter(np.asarray(scene.mask), width)))


def steadying(originals: Tensor, moved: Tensor, strength: float) -> Tensor:
    """A map [view, dim, dim] for codes [pair, view, dim], which shrinks each direction by how much moving changes it.

    It is (I + strength * C / c)^(-1/2), for the covariance C of the changes and its mean eigenvalue c.
    """
    changes = (moved - originals).transpose(0, 1).double()
    spreads, directions = torch.linalg.eigh(changes.mT @ changes)
    kept = (1 + strength * spreads.clamp(min=0) / spreads.mean(dim=1, keepdim=True).clamp(min=1e-12)).rsqrt()
    return (directions * kept[:, None] @ directions.mT).float()
