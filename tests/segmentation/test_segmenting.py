import csv
import inspect
import io
import os
import shutil

import numpy as np
import pytest
import torch
from filelock import FileLock
from PIL import Image
from pycocotools.coco import COCO

import compogen
from compogen.cli import segment_command
from compogen.cli.main import main
from compogen.segmentation.encoder import SceneEncoder


@pytest.fixture(scope="module")
def backbone(checkpoint):
    return checkpoint("Dinov2WithRegisters")


def index_of(folder):
    with (folder / "index.csv").open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_the_command_writes_masks_overlays_cutouts_and_coco_that_agree(snapshots, backbone, tmp_path, capsys):
    for folder, number in (("a", 0), ("b/deeper", 1)):
        (tmp_path / "in" / folder).mkdir(parents=True)
        Image.open(snapshots / f"{number}.png").save(tmp_path / "in" / folder / "same.png")
    out = tmp_path / "out"
    main(["segment", str(tmp_path / "in"), "--out", str(out), "--backbone", backbone, "--cutouts", "--coco"])
    rows, coco = index_of(out), COCO(out / "coco.json")
    assert [row["mask"] for row in rows] == ["same.png", "same-1.png"]
    assert f"Found {len(coco.anns)} objects in 2 images" in capsys.readouterr().out
    for number, row in enumerate(rows, start=1):
        picture, mask = np.asarray(Image.open(row["input"])), np.asarray(Image.open(out / row["mask"]))
        assert mask.shape == picture.shape[:2] == np.asarray(Image.open(out / row["overlay"])).shape[:2]
        assert mask.any() and np.array_equal(
            sum(one["slot"] * coco.annToMask(one) for one in coco.imgToAnns[number]), mask
        )
        cut = np.asarray(Image.open(out / "cutouts" / row["mask"].replace(".png", "-object1.png")))
        assert np.array_equal(cut[cut[..., 3] > 0][:, :3], picture[mask == 1])


def test_any_name_leads_from_the_index_to_its_files_and_earlier_masks_are_not_pictures(
    snapshots, backbone, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    for name in ("-a.png", "=b.png", os.fsdecode(b"\xe9.png")):
        shutil.copy(snapshots / "0.png", name)
    assert [len(compogen.segment(".", out, backbone=backbone)) for out in ("first", "second")] == [3, 3]
    rows = index_of(tmp_path / "second")
    assert [row["mask"] for row in rows] == ["./-a.png", "./=b.png", "é.png"]
    assert all((tmp_path / row["input"]).exists() and (tmp_path / "second" / row["mask"]).exists() for row in rows[:2])


def test_a_file_that_is_no_picture_is_refused_before_any_work(snapshots, tmp_path):
    (tmp_path / "notes.png").write_text("hello")
    with pytest.raises(compogen.CompogenError, match=r"notes\.png is not a readable image"):
        compogen.segment([snapshots / "0.png", tmp_path / "notes.png"], backbone=tmp_path / "absent")


def test_every_form_of_one_picture_gives_one_mask(snapshots, backbone):
    pixels = np.array(Image.open(snapshots / "0.png"))
    tensor = torch.from_numpy(pixels).permute(2, 0, 1)
    forms = [snapshots / "0.png", str(snapshots / "0.png"), Image.fromarray(pixels), pixels, pixels / 255, tensor]
    found = compogen.segment([*forms, (tensor / 255).requires_grad_(), pixels.astype(int)], backbone=backbone, slots=3)
    found += compogen.segment(torch.stack([tensor] * 2), backbone=backbone, slots=3)
    assert len(found) == 10 and all(np.array_equal(one.mask, found[0].mask) for one in found)
    assert 1 <= found[0].count == found[0].mask.max() == len(found[0].slots) - 1 <= 2
    assert found[0].draw().size == pixels.shape[1::-1]
    assert max(Image.open(io.BytesIO(found[0]._repr_png_())).size) == 320


def test_odd_pictures_get_masks_of_their_upright_size(snapshots, backbone, tmp_path):
    picture, turned = Image.open(snapshots / "0.png"), Image.Exif()
    turned[0x0112] = 6
    files = {
        "large.jpg": picture.resize((3000, 2000)),
        "panorama.jpg": picture.resize((5000, 40)),
        "icon.png": picture.resize((20, 20)),
        "dot.png": picture.resize((1, 1)),
        "grey.png": picture.convert("L"),
        "cmyk.jpg": picture.convert("CMYK"),
        "blank.png": Image.new("RGB", (90, 70), "white"),
    }
    for name, image in files.items():
        image.save(tmp_path / name)
    picture.resize((60, 40)).save(tmp_path / "turned.jpg", exif=turned)
    *found, blank, upright = compogen.segment([tmp_path / name for name in [*files, "turned.jpg"]], backbone=backbone)
    assert [one.mask.shape[::-1] for one in (*found, blank)] == [image.size for image in files.values()]
    assert upright.mask.shape == (60, 40) and blank.count == 0 and not blank.mask.any()


@pytest.mark.parametrize(
    ("images", "options", "cause"),
    [
        ([], {}, "No images were given"),
        (None, {}, "not NoneType"),
        ("missing.jpg", {}, "missing.jpg does not exist"),
        (Image.new("RGB", (0, 0)), {}, "no pixels"),
        (np.zeros((9, 9, 7)), {}, r"shape \[9, 9, 7\]"),
        (np.full((9, 9, 3), 200.0), {}, "floats from 0 to 1"),
        (np.full((9, 9, 3), np.nan), {}, "floats from 0 to 1"),
        (np.zeros((9, 9, 3)), {"slots": 1}, "slots = 1"),
        (np.zeros((9, 9, 3)), {"slots": 300}, "slots = 300"),
        (np.zeros((9, 9, 3)), {"coco": True}, "Give `out`"),
        (np.zeros((9, 9, 3)), {"backbone": "/no/such/folder"}, "Without a network.*--backbone DIR"),
    ],
)
def test_a_mistake_is_named(backbone, images, options, cause):
    with pytest.raises(compogen.CompogenError, match=cause):
        compogen.segment(images, **{"backbone": backbone} | options)


def test_another_kind_of_backbone_is_refused(checkpoint):
    with pytest.raises(compogen.CompogenError, match="need a DINOv2"):
        compogen.segment(np.zeros((9, 9, 3)), backbone=checkpoint("ViT"))


def test_a_broken_file_is_named_and_leaves_no_folder(snapshots, backbone, tmp_path):
    (tmp_path / "cut.png").write_bytes((snapshots / "0.png").read_bytes()[:500])
    with pytest.raises(compogen.CompogenError, match=r"cut\.png is not a readable image"):
        compogen.segment([snapshots / "0.png", tmp_path / "cut.png"], tmp_path / "out", backbone=backbone)
    assert [path.name for path in tmp_path.iterdir()] == ["cut.png"]


def test_the_command_and_the_function_have_the_same_defaults():
    command, function = (inspect.signature(one).parameters for one in (segment_command.segment, compogen.segment))
    assert all(command[name].default == function[name].default for name in function.keys() - {"out"})


def test_a_stopped_command_goes_on_with_the_pictures_that_are_left(snapshots, backbone, tmp_path, monkeypatch):
    files, find, seen = [snapshots / f"{number}.png" for number in range(6)], SceneEncoder._find, []
    whole = compogen.segment(files, backbone=backbone, fast=True)

    def stopping(encoder, picture, *rest):
        if len(seen) == stop:
            raise KeyboardInterrupt
        seen.append(picture)
        return find(encoder, picture, *rest)

    monkeypatch.setattr(SceneEncoder, "_find", stopping)
    stop = 4
    with pytest.raises(KeyboardInterrupt):
        compogen.segment(files, tmp_path / "out", backbone=backbone, fast=True)
    assert not (tmp_path / "out").exists()
    stop = None
    resumed = compogen.segment(files, tmp_path / "out", backbone=backbone, fast=True)
    assert len(seen) == 6 and [path.name for path in tmp_path.iterdir()] == ["out"]
    for one, other, row in zip(whole, resumed, index_of(tmp_path / "out"), strict=True):
        assert np.array_equal(Image.open(tmp_path / "out" / row["mask"]), one.mask)
        assert np.array_equal(one.slots, other.slots)


def test_a_second_command_leaves_the_work_of_the_first_alone(snapshots, backbone, tmp_path):
    (tmp_path / ".out.resume").mkdir()
    with FileLock(tmp_path / ".out.lock"), pytest.raises(compogen.CompogenError, match="Another command"):
        compogen.segment(snapshots / "0.png", tmp_path / "out", backbone=backbone)
    assert (tmp_path / ".out.resume").exists()
