"""From a method's predictions to what it scored."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from compogen.data.store.annotations import resized
from compogen.data.store.dataset import ABSENT, Dataset
from compogen.interfaces.model import Prediction
from compogen.interfaces.pictures import Examples, Infer
from compogen.metrics.accuracy import Tally, tally
from compogen.metrics.overlap import segmentation_scores
from compogen.pipeline.measures import Measured, protocol_of
from compogen.support.processes import divided_map
from compogen.support.progress import progress

SKETCH = 64, 64


class Outcome(NamedTuple):
    """Of one method on one picture. It is small, so that all of them can be held."""

    episode: int
    scores: dict[str, float]  # of the mask, where the data has true ones
    counts: Tally | None  # of its names, where the data has labels. Naming nothing is an answer too.
    confidence: float
    surprise: float
    flagged: bool
    sketch: np.ndarray | None  # the mask, squeezed into a small square


def outcomes(dataset: Dataset, indices: np.ndarray, infer: Infer, title: str) -> list[Outcome]:
    def of(share: Iterable[int]) -> Iterator[Outcome]:
        own = np.fromiter(share, np.int64)
        for episode, prediction in zip(own.tolist(), infer(Examples(dataset, own)), strict=True):
            yield outcome(dataset, episode, prediction)

    found = []
    with progress(title, len(indices)) as advance:
        for one in divided_map(of, indices.tolist()):
            found.append(one)
            advance(1)
    return found


def outcome(dataset: Dataset, episode: int, found: Prediction) -> Outcome:
    scores, counts, first = {}, None, found.objects[0] if found.objects else None
    if found.mask is not None and (truth := dataset.annotation(episode)) is not None:
        scores = segmentation_scores(found.mask, truth, protocol_of(dataset), (first.slot or None) if first else None)
    if (labels := dataset.labels) is not None:
        guessed = np.array([[labels.object_names.index(thing.name) for thing in found.objects]], dtype=int)
        counts = tally(guessed, np.array([ABSENT]), labels.objects[episode][None], np.array([ABSENT]))
    sketch = None if found.mask is None else resized(found.mask, SKETCH)
    confidence = first.confidence if first else 0.0
    return Outcome(episode, scores, counts, confidence, found.surprise or 0.0, found.unexplained, sketch)


def measured(found: list[Outcome], names: bool = True) -> Measured:
    """`names` is false for a method that only finds masks."""
    given = dict.fromkeys(name for one in found for name in one.scores)
    scores = {name: np.array([one.scores.get(name, np.nan) for one in found]) for name in given}
    counts = [one.counts for one in found if names and one.counts]
    joined = Tally(*map(np.concatenate, zip(*counts, strict=True))) if counts else None
    return Measured(np.array([one.episode for one in found]), scores, joined)
