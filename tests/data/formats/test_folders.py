import numpy as np
import pytest
from PIL import Image

from compogen.data import import_dataset
from compogen.support.errors import CompogenError


@pytest.fixture
def run(tmp_path, save_photo):
    def run(*folders, single=()):
        for folder, count in (dict.fromkeys(folders, 6) | dict.fromkeys(single, 1)).items():
            for number in range(count):
                save_photo(tmp_path / "in" / folder / f"{number}.png")
        return import_dataset(tmp_path / "in", tmp_path / "out")

    return run


@pytest.mark.parametrize(
    ("folders", "classes"),
    [
        ("cat dog", ("cat", "dog")),
        ("images/cat images/dog", ("cat", "dog")),
        ("car train test_tube", ("car", "test_tube", "train")),
        ("invalid valid", ("invalid", "valid")),
        ("cat dog no_label", ("cat", "dog")),
        ("labeled Unlabeled", None),
        ("only", None),
        ("images masks", None),
        ("rgb other", None),
        (". cat dog", None),
        ("2023/may 2023/june 2024/may", None),
    ],
)
def test_which_folders_are_classes(run, folders, classes):
    data = run(*folders.split())
    assert (data.labels and data.labels.object_names) == classes and not data.has_test
    assert not any(source.startswith("masks") for source in data.sources)
    if classes:
        assert [classes[one] for (one,) in data.labels.objects] == [name.split("/")[-2] for name in data.sources]


@pytest.mark.parametrize(
    ("folders", "classes"),
    [
        ("train/cat train/dog test/cat test/dog", ("cat", "dog")),
        ("set1/Training/cat set1/Training/dog set1/valid/cat set1/Testing/dog", ("cat", "dog")),
        ("car/train car/test train/train train/test", ("car", "train")),
        ("cat dog test/cat", ("cat", "dog")),
        ("train test", None),
        ("train_images test_images extra", None),
        ("images/train2017 images/val2017 images/test2017", None),
    ],
)
def test_test_images_are_tested_and_nothing_else_is(run, folders, classes):
    data = run(*folders.split())
    tested = [row for row, source in enumerate(data.sources) if "test" in source.lower()]
    assert data.has_test and data.splits["id"].tolist() == tested and len(data.splits["val"])
    assert (data.labels and data.labels.object_names) == classes
    if given := [row for row, source in enumerate(data.sources) if "val" in source]:
        assert data.splits["val"].tolist() == given


def test_test_images_of_no_class_are_left_out(run, capsys):
    assert len(run("train/cat", "train/dog", "test")) == 12
    assert "6 images in no class's folder" in capsys.readouterr().err


def test_a_class_with_one_image_is_trained_on_and_named(run, capsys):
    data = run("cat", "dog", single=["owl"])
    assert data.sources.index("owl/0.png") in data.splits["train"]
    assert "1 class has one image, which cannot be both learned from and scored: 'owl'" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("folders", "message"),
    [("train/cat train/dog test/owl", "the object 'owl' unseen in training"), ("test/cat test/dog", "none for train")],
)
def test_what_train_lacks_is_named(run, folders, message):
    with pytest.raises(CompogenError, match=message):
        run(*folders.split())


def test_folders_of_frames_are_not_classes(tmp_path, save_photo, capsys):
    for name in ("walk", "ride"):
        scene = np.array(Image.open(save_photo(tmp_path / "in" / name / "0.png", (48, 16))))
        for step in range(12):
            Image.fromarray(scene[:, step : step + 24]).save(tmp_path / "in" / name / f"{step}.png")
    assert import_dataset(tmp_path / "in", tmp_path / "out").labels is None
    assert "--kind videos" in capsys.readouterr().err


def test_valid_is_a_class_beside_invalid_and_a_split_beside_train(run):
    data = run(*(f"{split}/{name}" for split in ("train", "valid", "test") for name in ("valid", "invalid")))
    assert data.labels.object_names == ("invalid", "valid")
    assert [{data.sources[row].split("/")[0] for row in data.splits[name]} for name in ("train", "val")] == [
        {"train"},
        {"valid"},
    ]
