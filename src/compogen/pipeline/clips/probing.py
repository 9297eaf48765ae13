"""What the pairs in which one object changes say about a code."""

from itertools import islice
from typing import Any

import numpy as np

from compogen.data.store.dataset import ABSENT, Dataset, Pairs
from compogen.interfaces.videos import VideoModel
from compogen.metrics.codes import code_changes
from compogen.metrics.separability import FEWEST_PAIRS
from compogen.metrics.similarity import Similarity, transition_similarity
from compogen.runs.report_content import Heatmap
from compogen.training.clips import clip_starts

MOST_PAIRS, MOST_UNSEEN = 3000, 500
COMPARED = 300  # transitions in a similarity matrix, as in Saanum et al.'s figure 6


def usable_pairs(dataset: Dataset) -> np.ndarray:
    """The pairs whose frames differ, of the objects that have enough of them; none unless that is two objects."""
    if dataset.pairs is None:
        return np.arange(0)
    pairs = dataset.pairs
    count = min(MOST_PAIRS, len(pairs.objects))
    changed = np.flatnonzero([not np.array_equal(pairs.before[index], pairs.after[index]) for index in range(count)])
    objects, counts = np.unique(pairs.objects[changed], return_counts=True)
    common = objects[counts >= FEWEST_PAIRS]
    return changed[np.isin(pairs.objects[changed], common)] if len(common) > 1 else np.arange(0)


def unseen_pairs(dataset: Dataset) -> Pairs | None:
    """The first visible steps of the `ood` episodes, where each action is known to change one object."""
    kinds = dataset.manifest["properties"].get("actions_per_object")
    if not kinds or dataset.actions is None:
        return None
    frames = dataset.frames
    visible = (at for at in clip_starts(dataset, "ood", 2) if not np.array_equal(frames[at], frames[at + 1]))
    steps = np.fromiter(islice(visible, MOST_UNSEEN), dtype=np.int64)
    return Pairs(frames[steps], frames[steps + 1], *np.divmod(dataset.actions[steps], kinds)) if len(steps) else None


def pair_changes(model: VideoModel, dataset: Dataset, chosen: np.ndarray) -> np.ndarray:
    assert dataset.pairs is not None
    count = chosen.max() + 1
    return code_changes(dataset.pairs.before[:count], dataset.pairs.after[:count], model.encode)[chosen]


def similarities(changes: np.ndarray, dataset: Dataset, chosen: np.ndarray) -> dict[str, Similarity]:
    """By object, and by action where every pair says which it was."""
    assert dataset.pairs is not None
    groups = {"object": dataset.pairs.objects[chosen[:COMPARED]], "action": dataset.pairs.actions[chosen[:COMPARED]]}
    return {
        by: transition_similarity(changes[:COMPARED], labels)
        for by, labels in groups.items()
        if ABSENT not in labels and 1 < len(np.unique(labels)) < len(labels)
    }


def heatmap(by: str, similarity: Similarity, properties: dict[str, Any]) -> Heatmap:
    names = properties.get("object_names" if by == "object" else "change_names", [])
    groups, sizes = np.unique(similarity.groups, return_counts=True)
    labels = [str(names[group]) if group < len(names) else f"{by} {group}" for group in groups]
    title = f"by {by}: {similarity.within:.2f} within, {similarity.between:.2f} between"
    return Heatmap.of(title, similarity.matrix, labels, sizes.tolist())
