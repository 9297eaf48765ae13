"""Each batched step against its plain form. tests/cuda runs these on a card too."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.cluster.hierarchy import linkage, to_tree
from torch.nn.utils.rnn import pad_sequence

from compogen.families.photo.backbone import Backbone, Patches
from compogen.families.photo.batched import foreground as batched_foreground
from compogen.families.photo.batched import grouping as batched_grouping
from compogen.families.photo.batched.encoder import BatchedEncoder
from compogen.families.photo.batched.layout import Layout, batches
from compogen.families.photo.batched.linkage import tree
from compogen.families.photo.config import GroupingConfig, PhotoConfig
from compogen.families.photo.decoder import Part
from compogen.families.photo.encoder import SceneEncoder
from compogen.families.photo.foreground import foreground
from compogen.families.photo.grouping import group
from compogen.runs.settings import override


@pytest.fixture
def device():
    return torch.device("cpu")


def stacked(pictures, device):
    """Padded with a value that would show if it took part."""
    count = max(len(one.attention) for one in pictures)
    summaries, features, distances, attention = zip(*pictures, strict=True)
    squares = [torch.nn.functional.pad(one, (0, count - len(one)), value=-3) for one in distances]
    parts = summaries, [one.flatten(0, 1) for one in features], squares, attention
    return Patches(*(pad_sequence(list(part), True, -3).to(device) for part in parts))


def test_the_tree_has_scipys_clusters(device):
    points = [torch.randn(count, 3) for count in (2, 40, 17, 33)]
    padded = pad_sequence(points, True).to(device)
    real = pad_sequence([torch.ones(len(one), dtype=torch.bool) for one in points], True).to(device)
    for one, members in zip(points, tree(torch.cdist(padded, padded), real).cpu(), strict=True):
        nodes = to_tree(linkage(one.numpy(), "average"), rd=True)[1][len(one) :]
        found = [row.nonzero()[:, 0].tolist() for row in members if row.any()]
        assert sorted(found) == sorted(sorted(node.pre_order()) for node in nodes)


def test_the_tree_is_whole_when_all_distances_tie(device):
    members = tree(torch.ones(1, 9, 9, device=device), torch.ones(1, 9, dtype=torch.bool, device=device))[0]
    assert len(members.unique(dim=0)) == 8 and members.all(dim=1).any()


def scattered_boxes(rng):
    """Boxes of a few kinds, so that there are twins, parts without a seam, and scenery."""
    kinds = torch.zeros(tuple(rng.integers(2, 15, 2)), dtype=torch.long)
    for _ in range(7):
        (top, left), (height, width) = rng.integers(0, kinds.shape), rng.integers(2, 5, 2)
        kinds[top : top + height, left : left + width] = int(rng.integers(1, 5))
    features = torch.randn(5, 6)[kinds] + 0.1 * torch.randn(*kinds.shape, 6)
    distances = torch.cdist(*[features.flatten(0, 1)] * 2) * rng.uniform(0.03, 0.2)
    attention = (kinds.flatten() > 0) + 0.1 * torch.randn(kinds.numel())
    return Patches(features[0, 0], features, ((distances + distances.T) / 2).fill_diagonal_(0), attention)


@pytest.mark.parametrize(("slots", "seam", "learned"), [(7, 0.15, False), (3, 0.4, False), (12, 0.3, True)])
def test_foreground_and_grouping_are_the_plain_ones(device, slots, seam, learned):
    rng, config = np.random.default_rng(slots), GroupingConfig(seam=seam)
    pictures, head = [scattered_boxes(rng) for _ in range(16)], torch.randn(7) / 9 + torch.eye(7)[-1] / 2
    head, patches = head if learned else None, stacked(pictures, device)
    layout = Layout([one.grid for one in pictures], device)
    fronts = batched_foreground.foreground(patches, layout, None if head is None else head.to(device))
    labels = batched_grouping.group(patches, layout, fronts, slots, config)
    for one, front, found in zip(pictures, fronts.cpu(), labels.cpu(), strict=True):
        count = len(one.attention)
        torch.testing.assert_close(front[:count], foreground(one, head), atol=2e-3, rtol=0)
        assert torch.equal(found[:count].view(one.grid), group(one, front[:count], slots, config))


@pytest.mark.parametrize("family", ["Dinov2", "Dinov2WithRegisters"])
def test_pictures_of_any_shape_share_a_batch_and_come_out_as_alone(device, family, checkpoint, small_photo, snapshots):
    config = override(PhotoConfig(), small_photo | {"backbone": checkpoint(family)})
    plain = SceneEncoder(Backbone(config.backbone, torch.device("cpu")), config)
    batched = BatchedEncoder(Backbone(config.backbone, device), config)
    pictures = [Image.open(snapshots / f"{number}.png").copy() for number in range(5)]
    pictures += [pictures[0].resize((300, 20)), pictures[1].resize((40, 200)), Image.new("RGB", (30, 40))]

    def everything(encoder, picture):
        part = Part.of(picture, np.tri(4, dtype=bool))
        scenes = encoder(picture, False), encoder.without_close_up(picture)
        masks = [encoder.mask(scene, (50, 60)) for scene in scenes] + [scene.subject.numpy() for scene in scenes]
        return [*encoder.patches(picture), encoder.views(part), encoder.close_up(part)], masks, scenes[1]

    # Half-precision distances tie, and a tie may fall either way.
    alike = 0
    for picture, found in zip(pictures, batched.map(lambda one: everything(batched, one), pictures), strict=True):
        codes, masks, scene = everything(plain, picture)
        torch.testing.assert_close(found[0], codes, atol=5e-3, rtol=0)
        if all(np.mean(one == other) > 0.998 for one, other in zip(found[1], masks, strict=True)):
            torch.testing.assert_close((found[2].slots, found[2].views), (scene.slots, scene.views), atol=0.01, rtol=0)
            alike += 1
    assert alike >= len(pictures) - 1 and not found[2].labels.any()


def test_a_batched_result_is_never_taken_from_the_cache_for_a_plain_one(small_photo, snapshots, tmp_path):
    config = override(PhotoConfig(), small_photo)
    backbone, picture = Backbone(config.backbone, torch.device("cpu")), Image.open(snapshots / "0.png")
    replace(BatchedEncoder(backbone, config), cache=tmp_path)(picture, False)
    (batched,) = tmp_path.rglob("*.safetensors")
    SceneEncoder(backbone, config, cache=tmp_path)(picture, False)
    assert len(set(tmp_path.rglob("*.safetensors")) - {batched}) == 2  # the patches and the scene


def test_a_panorama_does_not_widen_the_frame_of_other_pictures():
    grids = [(24, 32), (2, 338), (32, 24), (24, 32), (338, 2)]
    assert list(batches(grids, 3 * 32**4)) == [[1], [0, 3, 2], [4]]
    assert list(batches(grids[:1], 1)) == [[0]]
