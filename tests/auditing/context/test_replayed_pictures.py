import pickle
from collections import Counter

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

import compogen
from compogen import CompogenError, ReplayedPictures
from compogen.cli.main import main
from compogen.data import import_dataset


def epochs(pictures, count=2, **options):
    loader = DataLoader(pictures, batch_size=len(pictures) // 2, **options)
    return torch.stack([torch.cat([images for images, _ in loader]) for _ in range(count)])


def test_epochs_are_fresh_seeded_and_the_same_with_any_workers(biased):
    def made(seed=0):
        return ReplayedPictures(biased, np.array, size=8, seed=seed, masks="own")

    alone = epochs(made())
    assert not (alone[0] == alone[1]).flatten(1).all(dim=1).any() and not alone.equal(epochs(made(1)))
    assert alone.equal(epochs(made(), num_workers=2))
    assert alone.equal(epochs(made(), num_workers=2, persistent_workers=True))
    resumed = made()
    resumed.set_epoch(1)
    assert epochs(pickle.loads(pickle.dumps(resumed)), 1)[0].equal(alone[1])


def test_the_default_item_is_a_square_with_its_objects_class(biased):
    pictures = ReplayedPictures(biased.path, size=4, masks="own")
    for image, label in pictures:
        is_red = (image[0] - image[1] > 0.5).any()
        assert image.shape == (3, 224, 224) and pictures.classes[label] == ("<b>red</b>" if is_red else "=blue")


def test_the_folder_imports_as_balanced_data_with_true_masks(biased, tmp_path):
    main(["data", "replay", str(biased.path), "--out", str(tmp_path / "new"), "--size", "48", "--masks", "own"])
    data = import_dataset(tmp_path / "new", tmp_path / "data")
    labels = data.labels
    assert set(Counter(zip(labels.objects[:, 0], labels.background, strict=True)).values()) == {12}
    for frame, mask, (thing,), ground in zip(data.frames, data.masks, labels.objects, labels.background, strict=True):
        inside, outside = (np.median(frame[part], axis=0) for part in (mask > 0, mask == 0))
        assert (inside[0] > inside[2]) == (labels.object_names[thing] == "<b>red</b>")
        assert (outside[0] > 130) == (labels.background_names[ground] == "sand")


def test_a_run_of_small_scenes_cuts_them_itself(scenes, tiny, tmp_path):
    compogen.train("layered", scenes, tmp_path / "run", steps=1, settings=tiny)
    pictures = ReplayedPictures(tmp_path / "run", np.array, size=2, train_images=8)
    image, label = pictures[0]
    assert image.shape == (16, 16, 3) and label.shape == (len(pictures.classes),) and label.sum() >= 1


def test_objects_are_found_where_no_masks_are_asked_for(snapshots, own_masks, tmp_path):
    data = import_dataset(snapshots, tmp_path / "data")
    table = ReplayedPictures(data, size=3, backbone=own_masks["backbone"]).save(tmp_path / "new")
    assert len(table.read_text().splitlines()) == 4 and len(list(table.parent.glob("images/*.jpg"))) == 3


@pytest.mark.parametrize("options", [{"size": 0}, {"masks": "true"}, {"seed": -1}])
def test_bad_options_are_named(biased, options):
    with pytest.raises(CompogenError, match=next(iter(options))):
        ReplayedPictures(biased, **options)
