import numpy as np
import pytest
import torch

import compogen
from compogen.families.slot_vae import baselines as augmenting
from compogen.metrics.readout import Classes
from compogen.training.frames import ImageSet


def test_copy_paste_keeps_the_objects_and_names_the_new_background(scenes, monkeypatch):
    monkeypatch.setattr(augmenting, "PASTED_SHARE", 1.0)
    labels, train = scenes.labels, scenes.splits["train"]
    frames = np.where(scenes.masks[..., None] > 0, 255, 10 * labels.background[:, None, None, None]).repeat(3, axis=3)
    images = ImageSet(frames.astype(np.uint8), train, scenes.resolution, torch.device("cpu"), None, False)
    classes, places = Classes(len(labels.object_names), len(labels.background_names)), torch.arange(64)
    before = classes.targets(labels.objects[train], labels.background[train], 3)[places]
    pasted, after = augmenting.CopyPaste(scenes, images, classes)(images.pixels(places), places, before)
    is_object = before < classes.objects
    behind = after[~is_object & (before < classes.empty)] - classes.objects
    expected = torch.where(torch.from_numpy(scenes.masks[train[:64]] > 0), 255, 10 * behind[:, None, None])
    assert after[is_object].equal(before[is_object]) and (after != before).any(dim=1).float().mean() > 0.7
    assert (255 * pasted[:, 0]).round().long().equal(expected), "no trace of the host's own objects is left"


def test_the_usual_augmentation_moves_and_mirrors_a_little():
    images = torch.zeros(200, 3, 32, 32)
    images[..., 8, 8] = 1
    rows, columns = torch.unravel_index(augmenting.usual(images)[:, 0].flatten(1).argmax(dim=1), (32, 32))
    assert set(rows.tolist()) == set(range(6, 11)) and set(columns.tolist()) == {*range(6, 11), *range(21, 26)}


@pytest.mark.parametrize(
    ("preset", "settings", "cause"),
    [("layered", {}, "Only a supervised"), ("supervised", {"encoder.base": "dinov2"}, "cached features")],
)
def test_what_cannot_be_augmented_is_refused(preset, settings, cause, scenes, tmp_path):
    with pytest.raises(compogen.CompogenError, match=cause):
        compogen.train(preset, scenes, tmp_path / "run", settings=settings | {"augment": "usual"})
