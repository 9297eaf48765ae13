"""What the same frozen features give with no objects: k-means, and a readout of the whole picture."""

from functools import partial

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from compogen.compositing.scenes import Compositor, draw_recipes
from compogen.families.photo.config import DinosaurConfig, PhotoConfig, ReplayConfig
from compogen.families.photo.readout import Readout, named
from compogen.interfaces.model import Prediction
from compogen.interfaces.pictures import Baseline, Examples
from compogen.segmentation.encoder import SceneEncoder
from compogen.segmentation.search import winners
from compogen.support.threads import in_threads


def baselines(
    encoder: SceneEncoder, config: PhotoConfig | DinosaurConfig, train: Examples, classes: tuple[str, ...]
) -> list[Baseline]:
    found = [
        Baseline("k-means", partial(in_threads, partial(_k_means, encoder, count, config.seed)), True, {"slots": count})
        for count in sorted({min(count, config.slots) for count in (2, 3, 5, 7, config.slots)})
    ]
    if train.classes is None:
        return found
    real = torch.stack([*encoder.map(partial(_summary, encoder), train)])
    replay = config.replay if isinstance(config, PhotoConfig) else ReplayConfig()
    count, render = min(replay.scenes, len(train)), Compositor(train.__getitem__, lambda _: np.empty(0), replay)
    recipes = draw_recipes("rectangle", np.arange(len(train)), train.classes.argmax(axis=1), count, config.seed)
    pasted = torch.stack([*encoder.each("random paste", lambda one: encoder.views(render(one))[0], recipes, count)])
    for name, copied in {"whole-image": [], "random-paste": [one.source for one in recipes]}.items():
        codes = torch.cat([real, functional.normalize(pasted[: len(copied)])])
        readout = Readout.fit(codes, torch.from_numpy(train.classes), config.readout, copied)
        probe = partial(_probe, encoder, readout, classes)
        found.append(Baseline(name, partial(in_threads, probe), False, {"labels": "readout"}))
    return found


def _summary(encoder: SceneEncoder, picture: Image.Image) -> Tensor:
    return functional.normalize(encoder.patches(picture).summary.float(), dim=0)


def _probe(encoder: SceneEncoder, readout: Readout, classes: tuple[str, ...], picture: Image.Image) -> Prediction:
    return Prediction.plain(named(readout, _summary(encoder, picture), classes, 0), None)


def _k_means(encoder: SceneEncoder, count: int, seed: int, picture: Image.Image) -> Prediction:
    """The largest cluster is 0, as a background would be."""
    from sklearn.cluster import KMeans  # slow to load

    patches = encoder.patches(picture)
    features = patches.features.flatten(0, 1).float()
    points = functional.normalize(features - features.mean(dim=0)).numpy()
    labels = KMeans(min(count, len(points)), n_init=3, random_state=seed).fit_predict(points)
    masks = torch.from_numpy(labels == np.argsort(-np.bincount(labels))[:, None]).float().unflatten(1, patches.grid)
    enlarged = functional.interpolate(masks[None], picture.size[::-1], mode="bilinear")[0]
    return Prediction.plain([], winners(enlarged).numpy())
