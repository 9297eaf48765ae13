import csv
from itertools import product

import numpy as np
import pytest
from PIL import Image

from compogen import worlds
from compogen.data import coverage, import_dataset, prepare_image, split
from compogen.support.errors import CompogenError

HEADER = "filename,object1,object2,background"
SCENES = list(product(["007", "NA", "null", "Käfer"], ["", "NA"], ["grass", "猫"])) * 3
ROWS = [f"img/{index}.png,{','.join(scene)}" for index, scene in enumerate(SCENES)]


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "in/img").mkdir(parents=True)
    for index in range(len(ROWS)):
        Image.new("RGB", (12, 10), (index, 0, 0)).save(tmp_path / f"in/img/{index}.png")
    return tmp_path / "in"


def run(folder, lines=None, out="out", encoding="utf-8", **options):
    if lines is not None:
        (folder / "labels.csv").write_text("\n".join(lines), encoding=encoding)
    return import_dataset(folder, folder.parent / out, **options)


def test_labels_follow_their_images_and_get_a_background_split(folder, capsys):
    data = run(folder, [HEADER, *ROWS])
    labels = data.labels
    assert labels.object_names == ("007", "Käfer", "NA", "null")
    assert data.resolution == (10, 12) and data.frames[:, 0, 0, 0].tolist() == list(range(len(ROWS)))
    names = [*labels.object_names, ""]
    read = [
        (names[a], names[b], labels.background_names[c])
        for (a, b), c in zip(labels.objects, labels.background, strict=True)
    ]
    assert read == SCENES
    assert data.sources[3] == "img/3.png"
    assert all(map(len, data.splits.values())) and coverage(data).held_out.sum() == 4
    assert "Split by background" in capsys.readouterr().err


def test_a_messy_table_gives_the_same_dataset(folder):
    clean = run(folder, [HEADER, *ROWS], out="clean")
    rows = [row.replace(",", " ;").replace("img/", "IMG\\") for row in ROWS]
    rows[0] = rows[0].replace("grass", " GRASS ")
    rows[1] = rows[1].replace("007", "\uff10\uff10\uff17")  # full-width digits
    rows[-1] = rows[-1].replace("ä", "a\u0308")
    (folder / "img/._0.png").write_bytes(b"junk")
    messy = run(folder, ["Animals;;;", "", "File Name;Object 1;OBJECT_2; Background", ";;;", *rows], encoding="utf-16")
    assert messy.hash == clean.hash and messy.sources == clean.sources


def test_a_likely_slip_in_a_name_is_pointed_out(folder, capsys):
    run(folder, [HEADER, ROWS[0] + ".", *ROWS[1:]])
    assert "different classes: 'grass'/'grass.'" in capsys.readouterr().err


def test_linked_folders_are_followed_and_images_of_other_types_are_named(folder, capsys):
    (folder / "img").rename(folder.parent / "elsewhere")
    (folder / "img").symlink_to(folder.parent / "elsewhere")
    (folder / "img/loop").symlink_to(folder)
    (folder / "IMG_1.DNG").touch()
    assert len(run(folder)) == len(ROWS)
    assert "Left out 1 file with a suffix that is not read (.dng)" in capsys.readouterr().err


def test_columns_can_have_other_names(folder):
    clean = run(folder, [HEADER, *ROWS], out="clean")
    lines = ["filename,left,right,world", *ROWS]
    with pytest.raises(CompogenError, match=r"--objects\. Its columns are: filename, left, right, world"):
        run(folder, lines)
    assert run(folder, objects=["left", "right"], background="world").hash == clean.hash


def test_without_backgrounds_the_split_is_random(folder, capsys):
    data = run(folder, [line.rpartition(",")[0] for line in (HEADER, *ROWS)])
    assert [bool(len(part)) for part in data.splits.values()] == [True, True, True, False]
    assert (data.labels.background == -1).all() and coverage(data).column_title == "object"
    assert "no background labels" in capsys.readouterr().err


def test_unlabelled_images_of_mixed_shapes_are_fitted_as_predict_fits_them(folder, capsys):
    Image.radial_gradient("L").resize((300, 100)).save(folder / "img/5.png")
    (folder / "animals.csv").touch()
    data = run(folder)
    assert data.labels is None and coverage(data) is None
    assert data.sources == [f"img/{index}.png" for index in range(len(ROWS))]
    assert np.array_equal(data.frames[5], prepare_image(folder / "img/5.png", (64, 64)))
    said = capsys.readouterr().err
    assert "fitted to 64 x 64" in said and "padded" in said and "animals.csv" in said
    assert run(folder, out="small", resolution=16).resolution == (16, 16)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("img/gone.png,NA,,grass", r"line 50: the file 'img/gone\.png' does not exist"),
        ("x" * 300 + ",NA,,grass", "line 50: the file 'xxx"),
        ("bad.png,NA,,grass", r"line 50: .*bad\.png is not a readable image"),
        ("img/1.png,NA,,grass", r"line 50 repeats 1\.png from line 3"),
        (",NA,,grass", "line 50 has an empty filename cell"),
        ("bad.png,NA,,", "line 50 has an empty background cell"),
    ],
)
def test_a_bad_row_is_named_and_nothing_is_left(folder, row, message):
    (folder / "bad.png").write_text("not an image")
    with pytest.raises(CompogenError, match=message):
        run(folder, [HEADER, *ROWS, row], resolution=8)
    assert [path.name for path in folder.parent.iterdir()] == ["in"]


def test_split_names_are_checked(folder):
    lines = [f"{HEADER},split", *(f"{row},Train" for row in ROWS[:-1])]
    with pytest.raises(CompogenError, match=r"line 49: There is no split 'odd'\. Did you mean 'ood'"):
        run(folder, [*lines, f"{ROWS[-1]},odd"])
    assert run(folder, [*lines, f"{ROWS[-1]},test"]).splits["id"].tolist() == [47]


def test_an_existing_output_is_refused(folder):
    first = run(folder)
    with pytest.raises(CompogenError, match="already exists"):
        run(folder, resolution=8)
    assert first.frames.shape[1:] == (10, 12, 3)


@pytest.mark.parametrize("by", ["background", "texture", "object"])
def test_generated_scenes_survive_export_and_import(tmp_path, by):
    made = worlds.make("creatures", tmp_path / "made", size=100, by=by)
    split(made, export=tmp_path / "exported.csv")
    rows = list(csv.reader((tmp_path / "exported.csv").read_text().splitlines()))
    for index in range(len(made)):
        Image.fromarray(made.frames[index]).save(tmp_path / f"{index}.png")
        Image.fromarray(made.masks[index]).save(tmp_path / f"mask{index}.png")
        rows[index + 1] += [f"{index}.png", f"mask{index}.png"]
    rows[0] += ["filename", "mask"]
    (tmp_path / "table.csv").write_text("\n".join(map(",".join, rows)))

    data = import_dataset(tmp_path / "table.csv", tmp_path / "imported")
    assert np.array_equal(data.frames, made.frames) and np.array_equal(data.masks, made.masks)
    split(data, export=tmp_path / "again.csv")
    again = list(csv.reader((tmp_path / "again.csv").read_text().splitlines()))
    assert [row[2:] for row in again] == [row[1:-2] for row in rows]
