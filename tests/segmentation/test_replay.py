import json
import shutil

import numpy as np
import pytest
import torch
from PIL import Image

import compogen
from compogen.backbones.patches import Patches
from compogen.cli.main import main
from compogen.compositing.crowds import Crowds, Labelled
from compogen.runs.replay_config import CrowdConfig, HeadConfig, LabelConfig, ReplayTrainingConfig
from compogen.runs.segmentation_config import ProposalConfig, SegmentationConfig
from compogen.runs.settings import override
from compogen.segmentation.encoder import SceneEncoder
from compogen.segmentation.regions import Decomposition
from compogen.segmentation.replay import adapting, training
from compogen.segmentation.replay.head import Head, inputs_of
from compogen.segmentation.replay.labelling import fit_to_cut, label
from compogen.segmentation.replay.loss import Targets, image_loss
from compogen.segmentation.replay.segmenter import SHIPPED, choose
from compogen.training.loop import Schedule, Step, fit

COLOURS = np.array([(0, 0, 0), (255, 0, 0), (0, 255, 0), (0, 0, 255)], np.uint8)
TINY = {
    "scenes": 4,
    "steps": 30,
    "batch": 1,
    "head": {"width": 16, "depth": 1, "fine": 4, "earlier": (1,)},
    "labels": {"patches": 49, "objectness": (-9, -8), "confidence": (0, 0.01), "fewest_pixels": 20},
    "crowds": {"patches": (36, 49), "tiles": 2},
}
TINY["labels"] |= {"most_touching": 1, "most_border": 1}  # a random backbone's regions are no objects


def photo_of(number):
    """A square of its own colour on black."""
    labels = np.pad(np.ones((60, 60), np.int32), 30)
    return Labelled(Image.fromarray(COLOURS[labels * (number + 1)]), labels, np.float32([0, 1]), np.uint8([0, 2]))


@pytest.mark.parametrize("seed", range(12))
def test_a_crowds_labels_are_where_its_objects_are(seed):
    config = CrowdConfig(patches=(200, 300), vacant=0, light=0, size=(0.25, 0.4))
    scene = Crowds(photo_of, 3, np.array([(0, 1), (1, 1), (2, 1)]), np.eye(3), config)(np.random.default_rng(seed), 14)
    pixels = np.asarray(scene.image)
    assert scene.image.width % 14 == scene.image.height % 14 == 0
    assert ((pixels.max(axis=2) > 100) == (scene.labels > 0)).mean() > 0.98
    assert len(scene.objectness) == len(scene.outlines) > scene.labels.max() > 0
    for number in np.flatnonzero(np.bincount(scene.labels.ravel())[1:] > 400) + 1:
        assert np.bincount(pixels[scene.labels == number].argmax(axis=1)).max() > 0.85 * (scene.labels == number).sum()


def test_a_region_of_many_pieces_is_many_objects_and_a_large_piece_is_a_clump():
    regions = np.zeros((80, 160), np.uint8)
    for left, right in (5, 25), (30, 50), (55, 75), (80, 140):
        regions[10:30, left:right] = 1
    regions[50:70, 10:40], regions[50:70, 40:70], regions[50:70, 100:130] = 2, 3, 4
    confidences = torch.tensor([3.0, 3.0, 3.0, -1.0]).sigmoid()
    found = Decomposition(torch.from_numpy(regions), confidences, torch.eye(5), torch.from_numpy(regions > 0), None)
    config = LabelConfig(fewest_pixels=100)
    photo, sources = label(Image.new("RGB", (160, 80)), found, 200, True, config)
    assert sources.tolist() == [0, 1, 1, 1, 1, 2, 3]  # the doubtful region is background
    assert photo.outlines.tolist() == [0, 1, 1, 1, 0, 1, 1]
    assert fit_to_cut(photo, config) == [1, 2, 3]  # the last two touch, and may be parts of one object


def test_proposals_that_agree_make_one_object_and_the_bound_keeps_the_surest():
    owners = torch.tensor([0, 0, 0, 1, 1, 2, 2, 2])
    logits, objectness = 10.0 * (owners[:, None] == owners) - 5, torch.tensor([0.6, 0.9, 0.0001])[owners]
    config, sure, logits = ProposalConfig(powers=(1, 1, 1, 1)), torch.ones(3, 8), logits.expand(3, 8, 8)
    objectness = objectness * torch.tensor([[1], [0.5], [0]])
    votes, confidences = choose(logits, sure, objectness, config, 32)
    assert torch.allclose(confidences, torch.tensor([[0.9, 0.6], [0.45, 0], [0, 0]]))
    assert torch.allclose(votes[0], torch.stack([(owners == 1) / 2, (owners == 0) / 3]))
    assert torch.allclose(choose(logits, sure, objectness, config, 1)[1], confidences[:, :1])
    assert choose(logits, sure, objectness * 0, config, 32)[0].shape == (3, 0, 8)


def twins():
    """Two touching objects with the same features, which no grouping by features can part."""
    labels = np.zeros((8, 10), np.int32)
    labels[2:6, 1:5], labels[2:6, 5:9] = 1, 2
    features = torch.eye(4)[torch.from_numpy(labels > 0).long()]
    flat = features.flatten(0, 1)
    patches = Patches(flat[0], features, 1 - flat @ flat.T, flat[:, 1], flat)
    scene = Labelled(Image.fromarray(COLOURS[labels.clip(0, 1)]), labels, np.float32([0, 1, 1]), np.uint8([0, 2, 2]))
    return patches, Targets.of(scene, patches.grid), torch.from_numpy(labels).flatten()


def test_the_head_learns_to_part_twins():
    patches, targets, labels = twins()
    torch.manual_seed(0)
    head, config = Head(HeadConfig(width=32, depth=1, earlier=(1,)), 4), ReplayTrainingConfig(dropout=0)
    fit(head, lambda _: image_loss(head, patches, targets, config), Schedule(150, 1e-2, clip=1.0))
    maps = head(inputs_of(patches)[None], patches.distances[None], targets.pixels[None])
    masks = head.propose(maps).masks[0] > 0
    assert (masks == (labels[:, None] == labels))[labels > 0].float().mean() > 0.95  # merged, it is 0.8
    assert torch.equal(maps.objectness[0] > 0, labels > 0)


def test_a_batch_gives_what_its_images_give_alone():
    torch.manual_seed(0)
    head = Head(HeadConfig(width=16, earlier=(1,)), 4)
    batch = torch.randn(3, 20, 9), torch.rand(3, 20, 20), torch.randint(256, (3, 16, 20, 3), dtype=torch.uint8)
    together, alone = head.propose(head(*batch)), head.propose(head(*(part[1:2] for part in batch)))
    assert all(torch.allclose(whole[1:2], one, atol=1e-3) for whole, one in zip(together, alone, strict=True))


def test_the_shipped_weights_are_small():
    assert SHIPPED.stat().st_size < 12e6


@pytest.fixture(scope="module")
def photos(snapshots, tmp_path_factory):
    folder = tmp_path_factory.mktemp("photos")
    for number in range(6):
        shutil.copy(snapshots / f"{number}.png", folder)
    return folder


@pytest.fixture(scope="module")
def trained(photos, small_photo, tmp_path_factory):
    out = tmp_path_factory.mktemp("trained") / "segmenter"
    return compogen.train_segmenter(photos, out, backbone=small_photo["backbone"], settings=TINY)


def test_a_stopped_training_ends_with_the_same_weights(photos, trained, small_photo, tmp_path, monkeypatch):
    taken, take = [], Step.__call__

    def dying(step, number):
        taken.append(number)
        if len(taken) == 58:
            raise SystemExit
        take(step, number)

    monkeypatch.setattr(Step, "__call__", dying)
    monkeypatch.setattr("compogen.training.loop.SECONDS_BETWEEN_SAVES", 0)
    with pytest.raises(SystemExit):
        compogen.train_segmenter(photos, tmp_path / "out", backbone=small_photo["backbone"], settings=TINY)
    compogen.train_segmenter(photos, tmp_path / "out", backbone=small_photo["backbone"], settings=TINY)
    assert taken[58:] == [25, 26, 27, 28, 29]
    assert (tmp_path / "out/segmenter.safetensors").read_bytes() == (trained / "segmenter.safetensors").read_bytes()
    assert json.loads((tmp_path / "out/training.json").read_text())["photographs"] == 6
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


def test_a_heads_settings_are_in_the_key_of_cached_masks(trained, small_photo):
    config = SegmentationConfig(segmenter=str(trained), backbone=str(small_photo["backbone"]))
    others = (override(config, {f"proposals.{name}": 0.123}) for name in ("least", "growth"))
    encoders = [SceneEncoder.of(one, torch.device("cpu")) for one in (config, *others)]
    assert len({encoder.masks_key(Image.new("RGB", (8, 8)), True) for encoder in encoders}) == 3


def test_wrong_segmenters_are_refused_by_their_cause(photos, trained, small_photo, tmp_path, capsys):
    for segmenter, cause in ("replay", "another backbone"), (tmp_path, "holds no segmenter"), ("repaly", "replay"):
        with pytest.raises(compogen.CompogenError, match=cause):
            compogen.segment(photos, segmenter=segmenter, backbone=small_photo["backbone"])
    with pytest.raises(SystemExit):
        main(["train-segmenter", str(photos), "--out", str(trained)])
    assert "already exists" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("overlaps", "says"), [([0.9], "kept as it is"), ([0.3, 0.35], "gave only 0.35"), ([0.3, 0.6], "was adapted")]
)
def test_a_run_keeps_its_head_and_adapts_it_only_where_that_helps(
    overlaps, says, snapshots, trained, small_photo, tmp_path, monkeypatch
):
    is_adapted, scores = says == "was adapted", iter(overlaps)
    measure = adapting.replayed_overlap
    monkeypatch.setattr(
        adapting, "replayed_overlap", lambda *given: next(scores) if 0 <= measure(*given) <= 1 else None
    )
    monkeypatch.setattr(adapting, "FEWEST_OBJECTS", 1)
    first, run = shutil.copytree(trained, tmp_path / "first"), tmp_path / "run"
    adaptation = TINY | {"steps": 3, "checks": 2, "labels": TINY["labels"] | {"slots": 4}}
    settings = small_photo | {"segmenter": first, "adaptation": adaptation, "replay.scenes": 2}
    compogen.train("photo", compogen.data.import_dataset(snapshots, tmp_path / "data"), run, settings=settings)
    shutil.rmtree(first)
    compogen.replay_run(run)
    model = compogen.load(run)
    assert says in model.notes[0]
    heads = [training.read_tensors(file)[0] for file in (trained / "segmenter.safetensors", run / "replay.safetensors")]
    assert is_adapted != torch.equal(*(one["segmenter/head/stem.weight"] for one in heads))
    assert compogen.segment(snapshots / "0.png", segmenter=run, backbone=small_photo["backbone"])[0].mask.ndim == 2
