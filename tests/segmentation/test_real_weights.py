"""Floors for the real backbone with the default settings. They never skip: without its weights they fail.

`photographs/outline.py` says how the model-labelled masks were made, and whose the photographs are.
"""

from unittest import mock

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps
from sklearn.linear_model import LogisticRegression
from torch import nn

import compogen
from compogen.data import import_dataset
from compogen.data.io.exports import cutout
from compogen.data.store.annotations import resized
from compogen.metrics import mbo
from compogen.metrics.segmentation import central_disc, fixed_blocks
from compogen.runs.classifier_record import FILE
from compogen.runs.segmentation_config import PatchesConfig, SegmentationConfig
from compogen.segmentation.cutting import Cutter
from compogen.segmentation.encoder import SceneEncoder
from compogen.support.threads import Gatherer, in_threads
from tests.auditing.context.conftest import as_tensor
from tests.segmentation.photographs.outline import BOXES, FOLDER, photograph

TINTS = {"grass": "#7fbf50", "brick": "#7f9fdf", "gravel": "#dfcfaf"}  # these photographs are grey


def true_labels(name):
    return np.asarray(Image.open(FOLDER / f"{name}.png"))


@pytest.fixture(scope="module")
def things():
    """The first object of each photograph."""
    return {name: cutout(photograph(name), true_labels(name) == 1) for name in BOXES}


def ground(name, size, corner=(0, 0)):
    part = photograph(name).convert("L").crop((*corner, corner[0] + size[0], corner[1] + size[1]))
    return ImageOps.colorize(part, "black", "white", TINTS[name])


def composite(image, *placed):
    """Pastes each (cut-out, longer side, left, top) into the image, and gives their labels."""
    labels = Image.new("L", image.size)
    for number, (thing, side, *corner) in enumerate(placed, start=1):
        thing = ImageOps.contain(thing, (side, side))
        image.paste(thing, corner, thing)
        labels.paste(number, corner, thing.getchannel("A").point(lambda alpha: 255 * (alpha > 127)))
    return image, np.asarray(labels)


@pytest.mark.parametrize("fast", [False, True])
def test_segment_finds_the_objects_far_better_than_fixed_masks(things, fast):
    cups = [(things["coffee"], 130, left, top) for left, top in ((20, 20), (230, 130))]
    cases = [(photograph(name), true_labels(name)) for name in BOXES]
    cases.append(composite(ground("gravel", (400, 300)), *cups, (things["astronaut"], 130, 70, 170)))
    images, truths = zip(*cases, strict=True)
    found = [mbo(one.mask, truth) for one, truth in zip(compogen.segment(images, fast=fast), truths, strict=True)]
    patterns = central_disc, lambda size: fixed_blocks(size, 7)
    fixed = max(np.mean([mbo(pattern(truth.shape), truth) for truth in truths]) for pattern in patterns)
    assert np.mean(found) > max(0.55, fixed + 0.2)
    assert found[-1] > 0.68  # with the twins as one object it would be at most 2 / 3


def test_a_fast_video_has_few_keyframes_with_all_their_patches(things, monkeypatch):
    scene, grids, find = ground("gravel", (400, 300)), [], SceneEncoder.with_features
    frames, truth = zip(
        *(composite(scene.copy(), (things["coffee"], 130, 20 + 4 * at, 60)) for at in range(11)), strict=True
    )

    def noting(encoder, image):
        found = find(encoder, image)
        grids.append(found[1].shape[:2])
        return found

    monkeypatch.setattr(SceneEncoder, "with_features", noting)
    (tracks,) = compogen.segment(frames, kind="videos", fast=True)
    assert grids == [(24, 32)] * 2
    assert min(mbo(tracks.mask(at), one) for at, one in enumerate(truth)) > 0.7


@pytest.mark.parametrize("segmenter", ["replay", "attention"])
def test_images_get_the_same_regions_in_a_batch_as_alone(segmenter):
    config = SegmentationConfig(segmenter=segmenter, patches=PatchesConfig(fewest=100, most=100))
    alone, batching = (SceneEncoder.of(config, torch.device("cpu")) for _ in range(2))
    batching.backbone._gather = Gatherer()  # as on a GPU
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (160, 160, 3), np.uint8))
    images = [*(photograph(name).convert("RGB").resize((160, 160)) for name in BOXES), noise]
    for image, found in zip(images, in_threads(lambda one: batching(one, True, False), images, 8), strict=True):
        expected = alone(image, True, False)
        torch.testing.assert_close(found.confidences, expected.confidences, atol=0.02, rtol=0)
        torch.testing.assert_close(found.slots, expected.slots, atol=0.1, rtol=0)
        assert (found.labels == expected.labels).float().mean() > 0.99
        assert (found.subject == expected.subject).float().mean() > 0.99


@pytest.mark.parametrize("name", ["brick", "gravel"])
def test_a_texture_has_no_objects(name):
    assert compogen.segment(photograph(name).convert("RGB"))[0].count == 0


def test_a_datasets_foreground_replaces_the_subject_and_leaves_the_objects():
    settings = {"patches": PatchesConfig(fewest=100, most=100)}
    images = [photograph(name).convert("RGB") for name in BOXES]
    own, attention = (
        SceneEncoder.of(SegmentationConfig(segmenter=name, **settings), torch.device("cpu")).remembering()
        for name in ("replay", "attention")
    )
    head = own.learn_foreground(images, len(images), anyway=True)
    tight, wide, expected = (
        one(images[0], True, False) for one in (own, own.with_foreground(head), attention.with_foreground(head))
    )
    assert torch.equal(wide.labels, tight.labels) and not torch.equal(wide.subject, tight.subject)
    assert torch.equal(wide.subject, expected.subject)


def test_each_of_two_moving_objects_keeps_one_track(things):
    clip = [
        composite(
            ground("grass", (320, 240), (2 * step, 0)),
            (things["coffee"], 100, 15 + 12 * step, 15),
            (things["astronaut"], 110, 220 - 12 * step, 125),
        )
        for step in range(10)
    ]
    frames, truths = zip(*clip, strict=True)
    (tracks,) = compogen.segment(frames, kind="videos")
    numbered = np.zeros((10, 240, 320), int)
    for frame, track, slot in tracks.boxes[:, :3].astype(int):
        numbered[frame][tracks.mask(frame) == slot] = track
    assert mbo(np.vstack(numbered), np.vstack(truths)) > 0.7 and not tracks.cuts  # over the clip as one volume


class Colours(nn.Module):
    """A linear classifier on the shares of 27 colours."""

    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(27, 2)

    def shares(self, images):
        palette = torch.cartesian_prod(*[torch.tensor([0.1, 0.5, 0.9])] * 3)
        pixels = images[..., ::4, ::4].flatten(2).mT
        return (-20 * torch.cdist(pixels, palette[None]) ** 2).softmax(dim=2).mean(dim=1)

    def forward(self, images):
        return self.fc(self.shares(images))


@pytest.mark.usefixtures("blank_figures")
def test_a_default_repair_with_found_masks_removes_a_learned_shortcut(things, tmp_path):
    rng, names = np.random.default_rng(0), ("astronaut", "camera")
    lines, images, truths = ["filename,object1,background,split"], [], []
    for number, split in enumerate(["train"] * 24 + ["val"] * 16 + ["test"] * 24):
        name, place = names[number % 2], ("grass", "brick")[number // 2 % 2 if split == "test" else number % 2]
        thing, side = things[name].rotate(rng.uniform(-20, 20), expand=True), int(rng.integers(70, 90))
        behind = ground(place, (128, 128), rng.integers(0, 380, 2))
        image, truth = composite(behind, (thing, side, *rng.integers(4, 40, 2)))
        image.save(tmp_path / f"{number}.png")
        images.append(as_tensor(image))
        truths.append(truth)
        lines.append(f"{number}.png,{name},{place},{split}")
    (tmp_path / "labels.csv").write_text("\n".join(lines))
    data, model = import_dataset(tmp_path / "labels.csv", tmp_path / "data"), Colours()
    fitted = LogisticRegression(C=100).fit(model.shares(torch.stack(images[:24])), [0, 1] * 12)
    for weight, learned in (model.fc.weight, fitted.coef_), (model.fc.bias, fitted.intercept_):
        weight.data = torch.tensor(np.concatenate([-learned, learned]) / 2).float()

    done = compogen.repair((model, as_tensor, names), data, tmp_path / "run")
    before, after = (done.score("test", "accuracy/worst-group", method).value for method in ("classifier", "repaired"))
    assert before < 0.2 and after > 0.8
    # So easy a repair would succeed with poor masks too.
    used = compogen.ReplayedPictures(tmp_path / "run")._edits.mended[0].subjects
    overlap = np.mean([mbo(resized(mask, (128, 128)), truths[index]) for index, mask in used.items()])
    assert len(used) == 24 and overlap > 0.65

    record, whole = tmp_path / "run" / FILE, np.pad(np.ones((6, 6), dtype=bool), 1)
    record.write_text(done.model_copy(update={"is_wide": True}).model_dump_json())
    with mock.patch.object(Cutter, "foregrounds", lambda _, images: dict.fromkeys(images.tolist(), whole)):
        assert all(one is whole for one in compogen.ReplayedPictures(record.parent)._edits.mended[0].subjects.values())
