"""Scores tracks against the data's own masks, beside fixed blocks and frames that are segmented one by one."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from compogen.data.store.annotations import Annotation
from compogen.data.store.dataset import Dataset
from compogen.interfaces.footage import Followed, FootageModel
from compogen.metrics.blocks import fixed_blocks
from compogen.metrics.tracks import VideoTally, unlinked
from compogen.pipeline.measures import Figures, known_means
from compogen.support.progress import progress
from compogen.support.threads import in_threads

BLOCKS, UNLINKED = "blocks", "unlinked"
METRICS = "video-mbo", "video-fg-ari"


def _truth(annotation: Annotation | None) -> np.ndarray:
    assert annotation is not None
    numbers = np.array(annotation.numbers, np.int64)[:, None, None]
    return np.where(annotation.void | annotation.crowd, -1, (annotation.instances * numbers).max(axis=0, initial=0))


def mask_scores(own: str, model: FootageModel, dataset: Dataset, clips: Sequence[Followed]) -> dict[str, Figures]:
    """By method, as means over the clips."""
    scores = defaultdict(list)
    with progress("scoring masks", sum(len(clip.frames) for clip in clips)) as advance:
        for clip in clips:
            tallies = {method: VideoTally() for method in (own, BLOCKS, UNLINKED)}
            blocks = fixed_blocks(clip.tracks.size, model.config.slots) + 1
            for at, alone in enumerate(in_threads(model.unlinked, map(dataset.picture, clip.frames))):
                truth = _truth(dataset.annotation(clip.frames[at]))
                for tally, mask in zip(tallies.values(), (clip.numbered(at), blocks, unlinked(alone)), strict=True):
                    tally.add(mask, truth)
                advance(1)
            for method, tally in tallies.items():
                scores[method].append(tally.scores())
    return {
        method: known_means({name: np.array([one[name] for one in found]) for name in METRICS})
        for method, found in scores.items()
    }
