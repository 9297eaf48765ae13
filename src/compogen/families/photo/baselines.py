"""What the same frozen features give with no objects: k-means, and a readout of the whole picture."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial

import numpy as np
import torch
from PIL import Image
from sklearn.cluster import KMeans
from torch import Tensor
from torch.nn import functional

from compogen.families.photo.decoder import Part
from compogen.families.photo.encoder import SceneEncoder
from compogen.families.photo.fitting import each
from compogen.families.photo.readout import Readout, named
from compogen.families.photo.replay import draw_pairs
from compogen.families.photo.search import winners
from compogen.interfaces.model import Prediction
from compogen.interfaces.pictures import Baseline, Examples
from compogen.support.threads import in_threads

RECTANGLE_SIDES = 0.5, 0.9  # of the picture's


def baselines(encoder: SceneEncoder, train: Examples, classes: tuple[str, ...]) -> list[Baseline]:
    config = encoder.config
    found = [
        Baseline("k-means", partial(_for_each, partial(_k_means, encoder, count)), True, {"slots": count})
        for count in sorted({min(count, config.slots) for count in (2, 3, 5, config.slots)})
    ]
    if train.classes is None:
        return found
    real = torch.stack([*encoder.map(partial(_summary, encoder), train)])
    pairs = draw_pairs(train.classes.argmax(axis=1), np.arange(len(train)), config.replay.scenes, config.seed)
    rng = np.random.default_rng(config.seed)
    scenes = (paste_rectangle(train[source], train[host], rng) for source, host in pairs)
    pasted = torch.stack([*each("random paste", lambda scene: encoder.views(scene)[0], scenes, len(pairs), encoder)])
    for name, copied in {"whole-image": [], "random-paste": [source for source, _ in pairs]}.items():
        codes = torch.cat([real, functional.normalize(pasted[: len(copied)])])
        readout = Readout.fit(codes, torch.from_numpy(train.classes), config.readout, copied)
        probe = partial(_probe, encoder, readout, classes)
        found.append(Baseline(name, partial(_for_each, probe), False, {"labels": "readout"}))
    return found


def paste_rectangle(source: Image.Image, host: Image.Image, rng: np.random.Generator) -> Part:
    """A random rectangle of the source, at the same place in the host."""
    sides = rng.uniform(*RECTANGLE_SIDES, 2)
    corner = rng.uniform(0, 1 - sides)
    left, top, right, bottom = np.rint(np.r_[corner, corner + sides] * np.tile(host.size, 2)).astype(int).tolist()
    mask = Image.new("L", host.size)
    mask.paste(255, (left, top, right, bottom))
    return Part(Image.composite(source.resize(host.size, Image.Resampling.BICUBIC), host, mask), mask)


def _for_each(predict: Callable[[Image.Image], Prediction], pictures: Iterable[Image.Image]) -> Iterator[Prediction]:
    return in_threads(predict, pictures)


def _summary(encoder: SceneEncoder, picture: Image.Image) -> Tensor:
    return functional.normalize(encoder.patches(picture).summary.float(), dim=0)


def _probe(encoder: SceneEncoder, readout: Readout, classes: tuple[str, ...], picture: Image.Image) -> Prediction:
    return Prediction.plain(named(readout, _summary(encoder, picture), classes, 0), None)


def _k_means(encoder: SceneEncoder, count: int, picture: Image.Image) -> Prediction:
    """The largest cluster is 0, as a background would be."""
    patches = encoder.patches(picture)
    features = patches.features.flatten(0, 1).float()
    points = functional.normalize(features - features.mean(dim=0)).numpy()
    labels = KMeans(min(count, len(points)), n_init=3, random_state=encoder.config.seed).fit_predict(points)
    masks = torch.from_numpy(labels == np.argsort(-np.bincount(labels))[:, None]).float().unflatten(1, patches.grid)
    return Prediction.plain(
        [], winners(functional.interpolate(masks[None], picture.size[::-1], mode="bilinear")[0]).numpy()
    )
