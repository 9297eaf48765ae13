import numpy as np
import pytest
from PIL import Image

from compogen.data import import_dataset
from compogen.support.errors import CompogenError

TRIMAP = np.full((16, 24), 2, dtype=np.uint8)
TRIMAP[2:12, 2:12], TRIMAP[3:11, 3:11] = 3, 1
STEMS = [f"{breed}_{number}" for breed in ("Bengal", "great_pyrenees") for number in range(1, 6)]


@pytest.fixture
def pets(tmp_path, save_photo):
    (trimaps := tmp_path / "in/annotations/trimaps").mkdir(parents=True)
    for stem in STEMS:
        save_photo(tmp_path / f"in/images/{stem}.jpg")
        Image.fromarray(TRIMAP if stem != "Bengal_2" else TRIMAP * 0 + 2).save(trimaps / f"{stem}.png")
    for litter in (trimaps / "._Bengal_1.png", tmp_path / "in/images/Bengal_1.mat"):
        litter.write_text("litter")
    return tmp_path / "in"


def test_pets_have_a_breed_and_a_void_outline(pets, save_photo, capsys):
    save_photo(pets / "images/Bengal_9.jpg")
    data = import_dataset(pets, pets.parent / "out")
    first = data.annotations[0]
    assert np.array_equal(first.instances, [TRIMAP == 1]) and np.array_equal(first.void, TRIMAP == 3)
    assert first.classes == ("Bengal",) and data.annotations[1].classes == ()
    assert data.labels.object_names == ("Bengal", "great_pyrenees") and not data.has_test
    assert data.labels.objects.tolist() == [[0]] * 5 + [[1]] * 5
    said = capsys.readouterr().err
    assert "1 image with no trimap" in said and "1 image had a trimap that marks no animal" in said


def test_the_lists_of_pets_are_honoured(pets):
    (pets / "annotations/trainval.txt").write_text("#Image CLASS\n" + "".join(f"{s} 1 1 1\n" for s in STEMS[:8]))
    (pets / "annotations/test.txt").write_text(f"{STEMS[0]} 1 1 1\n\n{STEMS[8]} 2 2 1\n")
    data = import_dataset(pets, pets.parent / "out")
    assert len(data) == 9 and data.has_test and data.splits["id"].tolist() == [0, 8]


def test_a_mask_that_is_no_trimap_is_refused(pets):
    Image.fromarray(TRIMAP * 80).save(pets / "annotations/trimaps/Bengal_3.png")
    with pytest.raises(CompogenError, match=r"Bengal_3\.png has values from 80 to 240"):
        import_dataset(pets, pets.parent / "out")


@pytest.fixture
def birds(tmp_path, save_photo):
    cells = [(0, 0, 0), (1, 1, 0)] * 9 + [(0, 1, 0)] + [(y, p, s) for y in (0, 1) for p in (0, 1) for s in (1, 2)]
    rows = [f"{n},kind/{n}.jpg,{y},{split},{place},/a.jpg" for n, (y, place, split) in enumerate(cells)]
    for number in range(len(rows)):
        save_photo(tmp_path / f"in/kind/{number}.jpg")
    (tmp_path / "in/metadata.csv").write_text("\n".join(["img_id,img_filename,y,split,place,place_filename", *rows]))
    return tmp_path / "in/metadata.csv"


def test_waterbirds_minorities_are_ood_in_test_alone(birds, capsys):
    birds.with_name("other.csv").write_text(birds.read_text())
    data = import_dataset(birds.parent, birds.parent.parent / "out")
    labels = data.labels
    assert (labels.object_names, labels.background_names) == (("landbird", "waterbird"), ("land", "water"))
    minority = labels.objects[:, 0] != labels.background
    counts = [(len(part), minority[part].sum()) for part in data.splits.values()]
    assert counts == [(19, 1), (4, 2), (2, 0), (2, 2)] and "other.csv is another" in capsys.readouterr().err


def test_another_table_of_that_layout_keeps_its_values(birds):
    birds.write_text("Birds\n" + birds.read_text().replace("place_filename", "note").replace(",", ";"), "utf-16")
    labels = import_dataset(birds, birds.parent.parent / "out").labels
    assert labels.object_names == labels.background_names == ("0", "1")


@pytest.mark.parametrize(("cells", "message"), [("0.0,3", "line 2: There is no split '3'"), ("NaN,0", "'NaN' as y")])
def test_an_unknown_number_is_named(birds, cells, message):
    birds.write_text(birds.read_text().replace("kind/0.jpg,0,0", f"kind/0.jpg,{cells}"))
    with pytest.raises(CompogenError, match=message):
        import_dataset(birds, birds.parent.parent / "out")


@pytest.mark.parametrize("is_by_archive", [False, True])
def test_pets_in_a_folder_of_their_own_are_not_read_by_their_heads(pets, is_by_archive):
    (pets / "annotations/Bengal_1.xml").write_text("<annotation></annotation>")
    for name in "images", "annotations":
        (folder := pets.parent / "outer" / (name if is_by_archive else "oxford-iiit-pet")).mkdir(
            parents=True, exist_ok=True
        )
        (pets / name).rename(folder / name)
    data = import_dataset(pets.parent / "outer", pets.parent / "out")
    assert len(data) == 10 and np.array_equal(data.annotations[0].void, TRIMAP == 3)
