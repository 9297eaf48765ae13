"""Does `predict`'s surprise tell an unseen class from an unseen combination of known ones?

Usage: python -m benchmarks.novelty RUN DATA, where DATA is a labelled dataset like the run's, with some new classes.
"""

import argparse
import json

import numpy as np
from sklearn.metrics import roc_auc_score

import compogen
from compogen.data import Dataset
from compogen.runs.folder import Run

MOST_FOR_EACH_COUNT = 150


def novelty(run: str, data: str, device: str = "auto") -> dict[str, float]:
    """Compares the run's `ood` images with images of `data` in which exactly one object is of a new class."""
    model, own, other = compogen.load(run, device=device), Run(run).dataset(), Dataset(data)
    if own.labels is None or other.labels is None:
        raise compogen.CompogenError("Both datasets need labels, to say which classes are new.")
    is_new = np.append(~np.isin(other.labels.object_names, own.labels.object_names), False)
    pools = (own, own.splits["ood"]), (other, np.flatnonzero(is_new[other.labels.objects].sum(axis=1) == 1))

    # Fuller scenes are more surprising, so both sides get equally many of each object count.
    sides = [], []
    for count in range(1, own.labels.objects.shape[1] + 1):
        fitting = [pool[(source.labels.objects[pool] >= 0).sum(axis=1) == count] for source, pool in pools]
        if size := min(MOST_FOR_EACH_COUNT, *map(len, fitting)):
            for side, (source, _), chosen in zip(sides, pools, fitting, strict=True):
                side += model.predict(source.frames[chosen[:size]])
    known, new = sides
    if not new:
        raise compogen.CompogenError(f"{run} needs an ood split, and {data} scenes with one object of a new class.")
    return {
        "auroc": roc_auc_score([0] * len(known) + [1] * len(new), [found.surprise for found in known + new]),
        "flagged/known": float(np.mean([found.unexplained for found in known])),
        "flagged/new": float(np.mean([found.unexplained for found in new])),
        "images": len(new),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("data")
    parser.add_argument("--device", default="auto")
    print(json.dumps(novelty(**vars(parser.parse_args()))))
