"""Some classes carry a stamp, a watermark, a sticker, a ruler or a pen line, on the object or off it.

A mark looks the same in every image and belongs to nothing around it, which tells it from a beak or a stripe. Patches'
features find it, and a classifier of pixels, taught only where the mark roughly is, then outlines it.
"""

from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np
import torch
from PIL import Image
from sklearn.ensemble import HistGradientBoostingClassifier
from torch import Tensor
from torch.nn import functional

from compogen.auditing.shortcuts.association import associate
from compogen.auditing.shortcuts.interface import Candidate
from compogen.auditing.shortcuts.overlays import overlay
from compogen.auditing.shortcuts.survey import Survey
from compogen.data.store.annotations import resized
from compogen.data.store.dataset import even_sample, sample
from compogen.support.threads import in_threads

SEEDS, SEEDS_AN_IMAGE = 1600, 10
LEAST_LIKENESS, LEAST_GAP = 0.6, 0.15  # of a seed to its best match in its class's images, and over other classes'
EXAMINED, MOST = 40, 2
LEAST_APARTNESS, CLEAR_APARTNESS = 0.28, 0.42  # marks have about 0.45, most real parts 0.2, and a face 0.35
MOST_AREA = 0.2
OBJECT_AREA = 0.03  # a larger region that the segmenter outlines is an object
MOSTLY, WHOLLY = 0.5, 0.8  # the share of an outline that lies on the object
PART_AREA, INK = 0.1, 0.96  # of the image, and how sure the classifier of pixels is of a real mark
SIDE = 384  # the longer one, at which pixels are classified
TEACHERS, PIXELS = 48, 600  # images, and pixels of each


class Motif(NamedTuple):
    features: Tensor
    classes: tuple[int, ...]
    threshold: float  # of an image's best match
    edge: float  # of a patch's likeness, above which it is a part


def _seeds(features: Tensor) -> Tensor:
    """The patches that are least like one another, among which any mark is."""
    nearest, chosen = features @ functional.normalize(features.mean(dim=0), dim=0), []
    for _ in range(SEEDS_AN_IMAGE):
        chosen.append(features[nearest.argmin()])
        nearest = nearest.maximum(features @ chosen[-1])
    return torch.stack(chosen)


def _patches(survey: Survey, index: int) -> Tensor:
    return survey.parts[index].features.flatten(0, 1).float()


def _likeness(survey: Survey, index: int, features: Tensor) -> np.ndarray:
    return (survey.parts[index].features.float() @ features).numpy()


def _motifs(survey: Survey) -> Iterator[Motif]:
    """Patches that the images of some classes share and the others lack, the clearest first."""
    searched, kinds = survey.searched.tolist(), np.unique(survey.labels)
    givers = even_sample(survey.searched, survey.classes, SEEDS // SEEDS_AN_IMAGE).tolist()
    seeds = torch.cat([_seeds(_patches(survey, index)) for index in givers])
    best = np.empty((len(searched), len(seeds)), np.float32)
    for row, index in enumerate(searched):  # small results between large products would fragment the heap
        best[row] = (seeds @ _patches(survey, index).T).amax(dim=1)
    usual = np.array([np.quantile(best[survey.labels == kind], 0.5, axis=0, method="lower") for kind in kinds])
    gaps, seen = np.ptp(usual, axis=0) * (usual.max(axis=0) > LEAST_LIKENESS), list[Tensor]()
    for seed in np.argsort(-gaps)[: (gaps > LEAST_GAP).sum()]:
        if len(seen) == EXAMINED:
            return
        if any(seeds[seed] @ earlier > LEAST_LIKENESS for earlier in seen):
            continue
        holders = survey.searched[
            (survey.labels == kinds[usual[:, seed].argmax()]) & (best[:, seed] >= usual[:, seed].max())
        ]
        matches = [(own := _patches(survey, index))[(own @ seeds[seed]).argmax()] for index in holders.tolist()]
        seen.append(features := functional.normalize(torch.stack(matches).mean(dim=0), dim=0))
        values = np.array([_likeness(survey, index, features).max() for index in searched])
        if found := associate(values, survey.labels):
            high, low = np.median(values[values > found.threshold]), np.median(values[values <= found.threshold])
            yield Motif(features, found.classes, found.threshold, float(low + 0.4 * (high - low)))


def _region(survey: Survey, index: int, motif: Motif) -> np.ndarray | None:
    likeness = _likeness(survey, index, motif.features)
    return likeness >= min(motif.edge, motif.threshold) if likeness.max() > motif.threshold else None


def _pixel_features(image: Image.Image) -> np.ndarray:
    """[H, W, feature]: a pixel's colour, and how it stands out from what is near and from what is further."""
    scale = min(1, SIDE / max(image.size))
    small = image.resize((max(1, round(scale * image.width)), max(1, round(scale * image.height))))
    colours = cv2.cvtColor(np.asarray(small), cv2.COLOR_RGB2YCrCb)
    around = (cv2.medianBlur(colours, 2 * max(1, round(share * max(small.size))) + 1) for share in (0.012, 0.04))
    pixels = colours.astype(np.float32)
    return np.dstack([pixels, *(pixels - one for one in around), cv2.blur(pixels, (5, 5))])


def _spread(mask: np.ndarray, size: tuple[int, ...], steps: int = 0) -> np.ndarray:
    return resized(cv2.dilate(mask.astype(np.uint8), np.ones((2 * steps + 1,) * 2)) > 0, (size[0], size[1]))


def _pixel_classifier(survey: Survey, regions: dict[int, np.ndarray]) -> HistGradientBoostingClassifier:
    """Pixels of the regions, against those at the same places of unmarked images and around. Both hold plain pixels,
    so it is sure only of the mark's."""
    rng, marked = np.random.default_rng(0), np.isin(survey.searched, list(regions))
    own, others = (sample(survey.searched[side], TEACHERS).tolist() for side in (marked, ~marked))
    inside, outside = [], []
    for turn, index in enumerate(own):
        pixels, plain = (_pixel_features(survey.picture(one)) for one in (index, others[turn % len(others)]))
        inside.append(rng.choice(pixels[_spread(regions[index], pixels.shape)], PIXELS))
        outside.append(rng.choice(plain[_spread(regions[index], plain.shape)], PIXELS // 2))
        if (rest := ~_spread(regions[index], pixels.shape, 2)).any():
            outside.append(rng.choice(pixels[rest], PIXELS // 2))
    labels = np.repeat([1, 0], [sum(map(len, side)) for side in (inside, outside)])
    model = HistGradientBoostingClassifier(max_iter=30, learning_rate=0.3, early_stopping=False, min_samples_leaf=100)
    return model.fit(np.concatenate(inside + outside), labels)


def _outline(image: Image.Image, region: np.ndarray, model: HistGradientBoostingClassifier) -> np.ndarray:
    """The sure pixels that hang together with the region, or all of the region where there are hardly any."""
    pixels = _pixel_features(image)
    core, near = (_spread(region, pixels.shape, steps) for steps in (0, 3))
    chances = np.zeros(core.shape, dtype=np.float32)
    chances[near] = model.predict_proba(pixels[near])[:, 1]
    sure, likely = chances > 0.9, chances > 0.7
    joined = cv2.connectedComponents(cv2.dilate(likely.astype(np.uint8), np.ones((3, 3))))[1].astype(int)
    counts = np.bincount(joined[sure & _spread(region, pixels.shape, 1)], minlength=joined.max() + 1)
    mask = likely & (counts >= max(4, counts.max() / 20))[joined]
    mask = cv2.morphologyEx(mask.astype(np.uint8), cv2.MORPH_CLOSE, np.ones((3, 3))) > 0
    return mask if mask.sum() > core.sum() / 25 else core


def _is_object(survey: Survey, regions: dict[int, np.ndarray]) -> bool:
    def outlined_area(index: int) -> float:
        labels = survey.parts[index].labels
        slot = np.bincount(labels[inside := _spread(regions[index], labels.shape)]).argmax()
        fits = slot > 0 and (inside & (labels == slot)).sum() > (inside | (labels == slot)).sum() / 3
        return float((labels == slot).mean()) * fits

    return bool(np.median([outlined_area(index) for index in regions]) > OBJECT_AREA)


def _is_part(
    survey: Survey, masks: dict[int, np.ndarray], apartness: float, model: HistGradientBoostingClassifier
) -> bool:
    """Some real parts stand apart as a sticker does. A calculator's display is large, and a cat's face has no ink."""

    def sureness(index: int) -> float:
        pixels = _pixel_features(survey.picture(index))
        return float(np.quantile(model.predict_proba(pixels[masks[index]])[:, 1], 0.95))

    share = np.median([survey.share_on_subject(index, mask) for index, mask in masks.items()])
    is_doubtful = share > MOSTLY and apartness < CLEAR_APARTNESS
    if share > WHOLLY and np.median([mask.mean() for mask in masks.values()]) > PART_AREA / (1 + is_doubtful):
        return True
    return bool(is_doubtful and np.median([*map(sureness, sample(np.array([*masks]), TEACHERS).tolist())]) < INK)


def _apartness(survey: Survey, index: int, region: np.ndarray, motif: Motif) -> float:
    """How much more the motif's best match is like the motif than like any patch outside its region.

    What does not touch the subject is no part of it, however alike they look, as lettering and a drawing do.
    """
    subject = resized(survey.subjects[index], region.shape)
    ignored = region if (region & subject).any() else region | subject
    patches, outside = _patches(survey, index), ~_spread(ignored, region.shape, 1).ravel()
    likeness, best = (patches @ motif.features).max(dim=0)
    return float(likeness - (patches[outside] @ patches[best]).max()) if outside.any() else 0.0


def find(survey: Survey) -> list[Candidate]:
    found, taken = list[Candidate](), dict[int, np.ndarray]()
    for motif in _motifs(survey):
        regions = {index: one for index in survey.parts if (one := _region(survey, index, motif)) is not None}
        usual = {index: regions[index] for index in survey.searched.tolist() if index in regions}
        is_taken = [(region & taken.get(index, False)).sum() > region.sum() / 4 for index, region in usual.items()]
        if np.mean(is_taken) > 0.5 or np.median([region.mean() for region in usual.values()]) > MOST_AREA:
            continue
        if (apart := float(np.median([_apartness(survey, *one, motif) for one in usual.items()]))) < LEAST_APARTNESS:
            continue
        for index, region in regions.items():
            taken[index] = taken.get(index, False) | _spread(region, region.shape, 1)
        if not _is_object(survey, usual) and (made := _outlined(survey, motif, regions, usual, apart)):
            found.append(made)
        if len(found) == MOST:
            break
    return found


def _outlined(
    survey: Survey, motif: Motif, regions: dict[int, np.ndarray], usual: dict[int, np.ndarray], apartness: float
) -> Candidate | None:
    model = _pixel_classifier(survey, usual)
    outlines = in_threads(lambda index: _outline(survey.picture(index), regions[index], model), regions)
    masks = dict(zip(regions, outlines, strict=True))
    if _is_part(survey, {index: masks[index] for index in usual}, apartness, model):
        return None
    return overlay(survey, "mark", "a mark", motif.classes, masks, True)
