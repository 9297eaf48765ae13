import json

import numpy as np
import pytest
import torch
import transformers
from PIL import Image

import compogen
from compogen.backbones.patches import Patches
from compogen.data import import_dataset
from compogen.runs.folder import Run
from compogen.segmentation import sam2
from compogen.segmentation.interface import Masks
from tests.auditing.context.conftest import Palette, as_tensor

SIDE = 64


@pytest.fixture(scope="module", autouse=True)
def tiny_sam(tmp_path_factory):
    hiera = transformers.Sam2HieraDetConfig(
        hidden_size=4,
        image_size=[SIDE, SIDE],
        blocks_per_stage=[1, 1, 1, 1],
        embed_dim_per_stage=[4, 8, 16, 32],
        num_attention_heads_per_stage=[1, 1, 1, 1],
        window_size_per_stage=[4, 4, 2, 2],
        global_attention_blocks=[],
    )
    sizes = {"backbone_channel_list": [32, 16, 8, 4], "backbone_feature_sizes": [[16, 16], [8, 8], [4, 4]]}
    config = transformers.Sam2Config(
        vision_config=transformers.Sam2VisionConfig(backbone_config=hiera, fpn_hidden_size=32, **sizes),
        prompt_encoder_config={"hidden_size": 32, "image_size": SIDE},
        mask_decoder_config={"hidden_size": 32, "mlp_dim": 8, "num_attention_heads": 1, "iou_head_hidden_dim": 8},
    )
    torch.manual_seed(0)
    transformers.Sam2Model(config).save_pretrained(folder := tmp_path_factory.mktemp("sam2"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sam2, "CHECKPOINT", str(folder))
        yield


@pytest.fixture
def fills_ellipses(monkeypatch):
    """The model runs, and its random masks give way to the ellipse in each box, so that the prompts can be checked."""
    forward = transformers.Sam2Model.forward

    def answer(model, **given):
        found, (first, last) = forward(model, **given), given["input_boxes"][0, :, None, None].split(2, dim=-1)
        centres = torch.stack(torch.meshgrid(*[torch.arange(SIDE) + 0.5] * 2, indexing="xy"), dim=-1)
        found.pred_masks = 20 * (1 - ((2 * centres - first - last) / (last - first)).norm(dim=-1))[None, :, None]
        return found

    monkeypatch.setattr(transformers.Sam2Model, "forward", answer)


def with_boxes(snapshots, folder, count, unmarked=0):
    """The discs with their boxes and classes alone. The last images are `unmarked`."""
    images = [{"id": number, "file_name": str(snapshots / f"{number}.png")} for number in range(count + unmarked)]
    corners = [Image.open(snapshots / f"mask{number}.png").getbbox() for number in range(count)]
    boxes = [
        {"image_id": number, "category_id": number % 2, "bbox": [left, top, right - left, bottom - top]}
        for number, (left, top, right, bottom) in enumerate(corners)
    ]
    categories = [{"id": 0, "name": "red"}, {"id": 1, "name": "blue"}]
    (folder / "boxes.json").write_text(json.dumps({"images": images, "annotations": boxes, "categories": categories}))
    return import_dataset(folder / "boxes.json", folder / "data")


@pytest.fixture(scope="module")
def boxed(snapshots, tmp_path_factory):
    return with_boxes(snapshots, tmp_path_factory.mktemp("boxed"), 12, unmarked=1)


def iou(first, second):
    return (first & second).sum() / (first | second).sum()


def disc(snapshots, number):
    return np.asarray(Image.open(snapshots / f"mask{number}.png")) > 0


@pytest.mark.usefixtures("fills_ellipses")
def test_it_outlines_any_segmenters_objects_and_keeps_their_order_and_confidences():
    masks = torch.zeros(11, 10, 20)  # more than one pass of the decoder, and the second is empty
    masks[0, 2:8, 12:18], masks[2:, :4, :4] = 1, 1
    confidences = torch.linspace(0.9, 0.4, 11)
    image, patches = Image.new("RGB", (200, 100)), Patches(*[torch.zeros(2, 2, 1)] * len(Patches._fields))
    segmenter = sam2.Sam2Segmenter(lambda *_: Masks(masks, confidences, masks[0]), torch.device("cpu"))
    found = segmenter(image, patches)
    rows, columns = np.mgrid[:100, :200] + 0.5
    assert iou(found.masks[0].numpy() > 0.5, np.hypot(rows - 50, columns - 150) < 30) > 0.95
    assert iou(found.masks[-1].numpy() > 0.5, np.hypot(rows - 20, columns - 20) < 20) > 0.95
    assert torch.equal(found.confidences, confidences[[0, *range(2, 11)]])
    assert torch.equal(found.subject, found.masks[0])
    masks.zero_()
    assert not len(segmenter(image, patches).masks)


@pytest.mark.usefixtures("fills_ellipses")
def test_a_dataset_of_boxes_is_exported_with_masks_and_its_classes(boxed, snapshots, small_photo, tmp_path):
    options = {"segmenter": "sam2", "backbone": small_photo["backbone"], "export": "yolo"}
    *found, empty = compogen.segment(boxed.path, tmp_path / "out", **options)
    assert empty.count == 0 and all(iou(one.mask == 1, disc(snapshots, at)) > 0.9 for at, one in enumerate(found))
    again = import_dataset(tmp_path / "out/yolo", tmp_path / "data")
    assert [again.annotation(at).classes for at in range(13)] == [("red",), ("blue",)] * 6 + [()]
    assert np.array_equal(again.annotation(3).instances, found[3].masks)
    with pytest.raises(compogen.CompogenError, match="Give it alone"):
        compogen.segment([boxed.path, snapshots / "0.png"])


@pytest.mark.usefixtures("fills_ellipses")
def test_replay_cuts_out_what_the_boxes_hold(boxed, snapshots, small_photo):
    replayed = compogen.ReplayedPictures(boxed, segmenter="sam2", backbone=small_photo["backbone"])
    masks = replayed._edits.mended[0].subjects
    assert len(masks) > 4
    assert all(iou(mask, disc(snapshots, at)) > 0.9 if at < 12 else not mask.any() for at, mask in masks.items())


@pytest.mark.usefixtures("no_report")
def test_every_row_says_that_it_has_seen_masks_by_people(boxed, small_photo, tmp_path):
    rows = compogen.learn(boxed, tmp_path / "run", settings=small_photo | {"segmenter": "sam2"})
    rows += Run(tmp_path / "run").results()
    assert {row["segmenter_has_seen"] for row in rows} == {"masks drawn by people"}


@pytest.mark.usefixtures("fills_ellipses", "blank_figures")
def test_an_audit_takes_labels_and_objects_from_the_boxes(snapshots, small_photo, tmp_path):
    data, model = (
        with_boxes(snapshots, tmp_path, 32),
        (Palette(1, 0), lambda one: as_tensor(one.resize((32, 32))), ("red", "blue")),
    )
    settings = small_photo | {"segmenter": "sam2"}
    (found,) = compogen.audit(model, data, tmp_path / "run", role="classifier", settings=settings)
    assert found.score().value == found.score(metric="context/other-background").value == 1
    assert {row["segmenter_has_seen"] for row in Run(tmp_path / "run").results()} == {"masks drawn by people"}
