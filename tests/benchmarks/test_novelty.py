from dataclasses import replace

import numpy as np
import pytest

import compogen
from benchmarks.novelty import novelty
from compogen.data.store.writer import create_dataset


def test_glaring_new_objects_are_told_from_known_ones(scenes, tiny, tmp_path):
    compogen.train("cross-attention", scenes, tmp_path / "run", steps=20, settings=tiny | {"flagged": 0.5})
    labels = scenes.labels
    with create_dataset(tmp_path / "new", {}) as writer:
        for frame, mask, objects in zip(scenes.frames, scenes.masks, labels.objects, strict=True):
            is_new = np.isin(mask, 1 + np.flatnonzero(objects < 4))
            writer.add_image(np.where(is_new[..., None], np.uint8([255, 0, 255]), frame))
        writer.set_labels(replace(labels, object_names=(*"abcd", *labels.object_names[4:])))
        writer.set_splits(scenes.splits, {})
    found = novelty(tmp_path / "run", tmp_path / "new")
    assert found["auroc"] > 0.8 and found["flagged/new"] > found["flagged/known"]
    with pytest.raises(compogen.CompogenError, match="new class"):
        novelty(tmp_path / "run", scenes.path)
