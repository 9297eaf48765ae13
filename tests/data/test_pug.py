"""The tables here are generated in the shape that PUG's makers describe. None is PUG's own."""

import csv
import io
import sys
from itertools import product
from unittest import mock

import numpy as np
import pytest
from PIL import Image

from compogen import CompogenError
from compogen.data import import_dataset
from compogen.data.importers.formats.pug import ParquetRows
from compogen.data.importers.importing import STORES
from compogen.data.splits.assigning import split_by

SPAR = "world_name character_name character2_name character1_pos character2_pos character_texture character2_texture"
ANIMALS = "filename world_name character_name character_scale character_texture camera_yaw"


def spar_rows(animals, worlds):
    names = ["blank", *(f"Animal{number}" for number in range(animals))]
    rows = []
    for world, first, second in product(range(worlds), names, names):
        stacked = ("below", "above") if world % 2 else ("bottom", "top")
        for look in [
            ("left", "right", "Default", "Default"),
            (*stacked, "Default", "Default"),
            ("left", "right", "Blue", "Red"),
            ("left", "right", "Grass", "Stone"),
        ]:
            rows.append((f"World{world}", first, second, *look))
    return rows


def picture(shade):
    buffer = io.BytesIO()
    Image.new("RGB", (8, 8), (shade, 0, 0)).save(buffer, "PNG")
    return buffer.getvalue()


def write_csv(path, header, rows):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([header.split(), *rows])


def write_folder(folder, rows):
    folder.mkdir()
    for number in range(len(rows)):
        (folder / f"{number}.png").write_bytes(picture(number % 256))
    write_csv(folder / "labels.csv", f"filename {SPAR}", [(f"{number}.png", *row) for number, row in enumerate(rows)])


def write_parquet(folder, rows):
    arrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    pictures = [picture(shade) for shade in range(256)]
    columns = dict(zip(SPAR.split(), zip(*rows, strict=True), strict=True))
    images = [{"bytes": pictures[number % 256], "path": None} for number in range(len(rows))]
    table = arrow.table({"image": images, **columns})
    (folder / "data").mkdir(parents=True)
    for number, part in enumerate([table[:50], table[50:]]):
        parquet.write_table(part, folder / "data" / f"train-{number:05}-of-00002.parquet")


def test_a_full_size_spar_table_gives_the_papers_six_counts(tmp_path):
    rows = spar_rows(32, 10)
    assert len(rows) == 43_560
    write_parquet(tmp_path / "spar", rows)
    # The counts depend on the labels alone, and storing this many images is slow. The next test stores some.
    store = mock.Mock(side_effect=KeyboardInterrupt)
    with mock.patch.dict(STORES, {ParquetRows: store}), pytest.raises(KeyboardInterrupt):
        import_dataset(tmp_path / "spar", tmp_path / "data")
    counts = {}
    for by in ("background", "object", "texture"):
        made = split_by(store.call_args.args[0].labels, by)
        counts[by] = sum(len(made.parts[name]) for name in ("train", "val", "id")), len(made.parts["ood"])
    assert counts == {"background": (11_520, 32_000), "texture": (27_520, 16_000), "object": (21_760, 21_760)}
    held = made.rule["held_out"]
    assert held["Blue"] == held["Red"] != held["Grass"] == held["Stone"]
    assert (len(held["Blue"]), len(held["Grass"]), held["Default"]) == (16, 16, [])


@pytest.mark.parametrize("write", [write_folder, write_parquet])
def test_spar_keeps_each_image_with_its_labels_and_states_the_licence(tmp_path, capsys, write):
    rows = spar_rows(4, 2)
    write(tmp_path / "spar", rows)
    data = import_dataset(tmp_path / "spar", tmp_path / "data")
    said, labels = capsys.readouterr().err, data.labels
    assert all(part in said for part in ("PUG: SPAR", "CC BY-NC 4.0", "generative models", "8 scenes with no animal"))
    assert len(data) == len(rows) - 8 and data.split_rule["by"] == "background"
    for index in range(len(data)):
        world, first, second, _, _, *coats = rows[data.frames[index, 0, 0, 0]]
        assert labels.background_names[labels.background[index]] == world
        assert [(*labels.object_names, "blank")[thing] for thing in labels.objects[index]] == [first, second]
        expected = [None if name == "blank" else coat for name, coat in zip((first, second), coats, strict=True)]
        assert [(*labels.texture_names, None)[coat] for coat in labels.textures[index]] == expected


def test_naming_spars_columns_changes_nothing(tmp_path):
    write_folder(tmp_path / "spar", spar_rows(2, 2))
    plain = import_dataset(tmp_path / "spar", tmp_path / "plain")
    columns = {"objects": ["character_name", "character2_name"], "background": "world_name"}
    assert import_dataset(tmp_path / "spar" / "labels.csv", tmp_path / "named", **columns).hash == plain.hash


def test_animals_are_found_in_their_folders(tmp_path, capsys):
    rows = []
    for (shade, animal), world, coat, yaw in product(enumerate(["Cat", "Dog"]), "AB", ["Default", "Sky"], range(4)):
        rows.append((f"{world}{coat}{yaw}.png", world, animal, 0.7, coat, yaw))
        (tmp_path / animal).mkdir(exist_ok=True)
        (tmp_path / animal / rows[-1][0]).write_bytes(picture(shade))
    write_csv(tmp_path / "labels_pug_animal.csv", ANIMALS, rows)
    data = import_dataset(tmp_path, tmp_path / "data")
    assert "PUG: Animals. PUG is licensed under CC BY-NC 4.0" in capsys.readouterr().err
    assert np.array_equal(data.labels.objects, data.frames[:, 0, :1, 0]) and len(data) == 32
    assert (data.labels.texture_names, data.labels.background_names) == (("Default", "Sky"), ("A", "B"))

    (tmp_path / "Dog" / "ASky1.png").unlink()
    with pytest.raises(CompogenError, match=r"line 23: the file 'Dog/ASky1.png' does not exist"):
        import_dataset(tmp_path, tmp_path / "again")


def test_bad_parquet_is_named(tmp_path, monkeypatch):
    arrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    parquet.write_table(arrow.table({"text": ["a"]}), tmp_path / "other.parquet")
    labels = {name: ["a"] for name in SPAR.split()}
    parquet.write_table(arrow.table({"image": [{"bytes": b"cut"}], **labels}), tmp_path / "broken.parquet")
    (tmp_path / "cut.parquet").write_bytes(b"PAR1")
    for name, message in {"other": "only PUG", "broken": "row 1 holds no", "cut": "not a readable parquet"}.items():
        with pytest.raises(CompogenError, match=message):
            import_dataset(tmp_path / f"{name}.parquet", tmp_path / "data")
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(CompogenError, match=r"\[formats\]"):
        import_dataset(tmp_path / "broken.parquet", tmp_path / "data")
