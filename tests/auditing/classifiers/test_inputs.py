import io
import json
import shutil

import numpy as np
import pytest
import torch
from PIL import Image

from compogen.auditing.classifiers.inputs import held_out_val, keep_in, labelled_data
from compogen.data import import_dataset, read_image
from compogen.runs.encoder_record import AuditConfig
from compogen.runs.folder import Run, start_run
from compogen.support.errors import CompogenError


def picture(seed, size=(72, 66)):
    blocks = np.random.default_rng(seed).integers(256, size=(5, 5, 3), dtype=np.uint8)
    return Image.fromarray(blocks).resize(size)


def fill(root, *splits, count=6):
    folders = [root / split / name for split in splits for name in ("cat", "dog")]
    for place, folder in enumerate(folders):
        folder.mkdir(parents=True)
        for number in range(count):
            picture(100 * place + number).save(folder / f"{number}.jpg", quality=40)
    return root


def sizes(dataset):
    return [len(dataset.splits[name]) for name in ("train", "val", "id", "ood")]


@pytest.mark.parametrize(
    ("splits", "needs_train", "expected", "held_out", "note"),
    [
        ([""], False, [0, 0, 12, 0], 0, "all taken as test"),
        (["test"], False, [0, 0, 12, 0], 0, None),
        (["val"], False, [0, 12, 0, 0], 12, None),
        (["train"], False, [12, 0, 0, 0], 0, "only training images"),
        (["train", "test"], False, [12, 0, 12, 0], 0, None),
        (["train", "val"], False, [12, 12, 0, 0], 12, None),
        (["train", "val", "test"], True, [12, 12, 12, 0], 12, None),
        (["train", "test"], True, [11, 1, 12, 0], 0, None),
        ([""], True, [11, 1, 0, 0], 0, "kept out of the repair"),
    ],
)
def test_a_folder_is_taken_as_it_lies(tmp_path, splits, needs_train, expected, held_out, note):
    given = labelled_data(fill(tmp_path, *splits), needs_train, 0)
    assert sizes(given.dataset) == expected and len(held_out_val(given.dataset)) == held_out
    assert given.dataset.labels.object_names == ("cat", "dog")
    assert [note in one for one in given.notes] == [True] * bool(note)


def test_a_class_called_train_is_no_split(tmp_path):
    (fill(tmp_path, "") / "dog").rename(tmp_path / "train")
    dataset = labelled_data(tmp_path, False, 0).dataset
    assert (dataset.labels.object_names, sizes(dataset)) == (("cat", "train"), [0, 0, 12, 0])


def test_a_table_may_call_its_column_label(tmp_path):
    rows = [f"{file.relative_to(tmp_path)},{file.parent.name}s" for file in fill(tmp_path, "").rglob("*.jpg")]
    (tmp_path / "list.csv").write_text("\n".join(["filename,label", *rows]))
    dataset = labelled_data(tmp_path / "list.csv", False, 0).dataset
    assert (dataset.labels.object_names, sizes(dataset)) == (("cats", "dogs"), [0, 0, 12, 0])


def test_unusable_folders_are_refused_by_their_own_names(tmp_path):
    root = fill(tmp_path / "photos", "test")
    for data, needs_train, cause in [
        (root, True, "photos has no training images"),
        (root / "test" / "cat", False, "cat has no labels"),
        (tmp_path / "fotos", False, "fotos does not exist"),
    ]:
        with pytest.raises(CompogenError, match=cause):
            labelled_data(data, needs_train, 0)
    (root / "test" / "cat" / "0.jpg").write_text("no image")
    with pytest.raises(CompogenError, match=r"(?s)0\.jpg is not a readable.*belong to `compogen data import`"):
        labelled_data(root, False, 0)


def test_photographs_keep_their_pixels_and_lose_their_metadata(tmp_path):
    folder, exif = fill(tmp_path, "", count=2) / "cat", Image.Exif()
    exif.update({274: 6, 315: "A. Photographer"})
    picture(1, (1000, 90)).save(folder / "wide.jpg", quality=30)
    picture(2).save(folder / "turned.jpg", quality=30, exif=exif)
    picture(3).convert("L").save(folder / "grey.jpg", quality=30)
    picture(4).save(folder / "lossy.webp", quality=30)
    picture(5).convert("P").save(folder / "palette.png")
    given = labelled_data(tmp_path, False, 0)
    photos = given.dataset.photos
    assert len(photos) == 9
    for index, name in enumerate(given.dataset.sources):
        np.testing.assert_array_equal(photos[index], read_image(tmp_path / name))
        assert b"Photographer" not in photos.content(index)
        if name.endswith(".jpg"):
            with Image.open(io.BytesIO(photos.content(index))) as stored, Image.open(tmp_path / name) as original:
                assert stored.quantization == original.quantization


@pytest.mark.parametrize(("splits", "count"), [(["train", "val"], 12), (["train", "test"], 0), ([""], 0)])
def test_val_of_a_stored_dataset_is_held_out_only_if_the_user_gave_it(tmp_path, splits, count):
    stored = import_dataset(fill(tmp_path / "photos", *splits), tmp_path / "data")
    given = labelled_data(stored.path, False, 0)
    assert not given.is_temporary and keep_in(given, tmp_path / "run").path == stored.path
    assert len(stored.splits["val"]) and len(held_out_val(given.dataset)) == count
    stored.split_rule.pop("has_val", None)  # as an earlier release wrote it
    assert len(held_out_val(stored)) == count


def test_a_run_finds_its_data_again_and_refuses_a_changed_folder(tmp_path):
    photos, out = fill(tmp_path / "photos", ""), tmp_path / "run"

    def audit(*known):
        given = labelled_data(photos, False, 0, *known)
        with start_run(out, AuditConfig(), keep_in(given, out)) as run:
            run.write_results([])
        return given

    first = audit(out)
    assert first.is_temporary and Run(out).dataset().sources == first.dataset.sources
    assert not audit(out).is_temporary and audit(out).notes == first.notes
    assert audit().dataset.hash == first.dataset.hash
    picture(999).save(photos / "cat" / "0.jpg")
    with pytest.raises(CompogenError, match="holds a run of other data"):
        audit(out)
    assert Run(out).dataset().hash == first.dataset.hash and json.loads((out / "results.json").read_text())


def test_only_an_unused_copy_is_replaced(tmp_path):
    photos, out = fill(tmp_path / "photos", ""), tmp_path / "run"
    keep_in(labelled_data(photos, False, 0), out)
    (photos / "cat" / "0.jpg").unlink()
    assert len(keep_in(labelled_data(photos, False, 0, out), out).sources) == 11
    own = shutil.copytree(photos, tmp_path / "project" / "data")
    with pytest.raises(CompogenError, match="already exists"):
        keep_in(labelled_data(own, False, 0), own.parent)
    assert len(list(own.rglob("*.jpg"))) == 11


class Pairs(torch.utils.data.Dataset):
    classes = ("dog", "cat")

    def __init__(self, convert=lambda image: image, first=0):
        self.samples = [(f"pets/{number}.jpg", number % 2) for number in range(first, first + 6)]
        self.convert, self.first = convert, first

    def __len__(self):
        return len(self.samples)

    def __getitem__(self, index):
        return self.convert(picture(self.first + index)), self.samples[index][1]


def as_tensor(image):
    return torch.from_numpy(np.array(image)).permute(2, 0, 1) / 255


@pytest.mark.parametrize("convert", [Image.Image.copy, np.array, as_tensor])
def test_a_torch_dataset_keeps_its_pixels_names_and_order_of_classes(convert):
    given = labelled_data(Pairs(convert), False, 0)
    dataset = given.dataset
    assert (sizes(dataset), dataset.sources[3]) == ([0, 0, 6, 0], "pets/3.jpg")
    assert dataset.labels.object_names == ("dog", "cat") and dataset.labels.objects[:, 0].tolist() == [0, 1] * 3
    np.testing.assert_array_equal(dataset.picture(3), picture(3))


def test_splits_may_be_subsets_and_plain_lists():
    test = [(picture(50), "cat"), (picture(51), "dog")]
    given = labelled_data(
        {"train": Pairs(), "val": torch.utils.data.Subset(Pairs(first=10), [5, 2]), "test": test}, 0, 0
    )
    dataset = given.dataset
    assert sizes(dataset) == [6, 2, 2, 0] and held_out_val(dataset).tolist() == [6, 7]
    assert dataset.sources[6:] == ["pets/15.jpg", "pets/12.jpg", "test[0]", "test[1]"]
    assert dataset.labels.objects[6:, 0].tolist() == [1, 0, 1, 0]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (Pairs(lambda image: as_tensor(image) * 2 - 1), r"data\[0\].*undo any normalisation"),
        (Pairs(lambda image: 1 / 0), "ZeroDivisionError"),
        (torch.utils.data.DataLoader(Pairs()), "is a DataLoader"),
        ({"tset": Pairs()}, "tset"),
        ([picture(0)], r"not \(image, label\)"),
        ([(picture(0), torch.tensor([0, 1]))], "one class for each image"),
        ([(picture(0), torch.tensor(3))], "one class alone, '3'"),
        ([], "no images"),
    ],
)
def test_unusable_torch_data_is_refused(data, cause):
    with pytest.raises(CompogenError, match=cause):
        labelled_data(data, False, 0)
