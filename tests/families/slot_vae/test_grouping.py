from types import SimpleNamespace

import pytest
import torch
from torch.nn import functional

from compogen.families.slot_vae.encoders import POSITION_UNITS, FeatureGrouping, GroupEncoder, surprise

GRID, WIDTH, WINDOW = (8, 12), 32, 0.35
SIDE = 3  # of an object, in patches


class World:
    """Features of square objects on three backgrounds. All objects share one direction, and differ in the others."""

    def __init__(self):
        self.backgrounds = torch.randn(3, 1, 1, WIDTH) + 0.3 * torch.randn(3, *GRID, WIDTH)
        self.looks = torch.randn(WIDTH) + 0.7 * torch.randn(40, WIDTH)

    def scene(self, background, *objects):
        """Features [patch, width] and true groups [patch], from each object's (look, top, left)."""
        features, truth = self.backgrounds[background].clone(), torch.zeros(GRID, dtype=torch.long)
        for number, (look, top, left) in enumerate(objects, 1):
            features[top : top + SIDE, left : left + SIDE] = self.looks[look]
            truth[top : top + SIDE, left : left + SIDE] = number
        return features.flatten(0, 1) + 0.05 * torch.randn(truth.numel(), WIDTH), truth.flatten()

    def training_scenes(self):
        draws = torch.stack([torch.randint(high, (150,)) for high in (3, 40, 6, 10)], dim=1).tolist()
        return map(torch.stack, zip(*(self.scene(background, thing) for background, *thing in draws), strict=True))


@pytest.fixture
def world():
    return World()


@pytest.fixture
def encoder(world):
    encoder = GroupEncoder(SimpleNamespace(width=WIDTH, grid=GRID), 3, 12, 4, WINDOW, 16)
    encoder.grouping.fit(next(world.training_scenes()))
    return encoder


def as_image(patches):
    return patches.T.unflatten(1, GRID)[None]


def test_an_object_surprises_even_where_most_scenes_have_one():
    features = torch.randn(4, WIDTH) + 0.01 * torch.randn(30, 4, WIDTH)
    features[:18, 0] = torch.randn(18, WIDTH)
    distances = surprise(features)
    assert distances[:18, 0].min() > 10 * distances[18:].max()


@pytest.mark.parametrize(
    "objects",
    [[(0, 1, 1), (1, 4, 8)], [(0, 2, 3), (1, 2, 6)], [(5, 0, 2), (5, 5, 2)], [(7, 3, 4)], []],
    ids=["apart", "touching", "twins", "alone", "none"],
)
def test_groups_are_the_objects(world, encoder, objects):
    features, truth = world.scene(1, *objects)
    groups = encoder.grouping(features[None])[0]
    torch.testing.assert_close(groups.sum(dim=0), torch.ones(len(truth)))
    found = groups.argmax(dim=0)
    assert torch.equal(found, truth) or torch.equal(found, torch.tensor([0, 2, 1])[truth])


def test_moving_an_object_changes_its_position_and_not_its_appearance(world, encoder):
    here, there = (encoder(as_image(world.scene(0, (3, *place))[0]))[0] for place in [(1, 1), (4, 7)])
    torch.testing.assert_close((there - here)[1, :2], torch.tensor([3, 6]) * POSITION_UNITS / 12, atol=0.02, rtol=0)
    torch.testing.assert_close(there[:, 2:], here[:, 2:], atol=0.03, rtol=0)
    other = encoder(as_image(world.scene(0, (4, 1, 1))[0]))[0]
    assert (other - here)[1, 2:].abs().max() > 0.06


def test_the_mask_loss_is_zero_for_the_groups_and_log_slots_for_even_masks(world, encoder):
    features, truth = world.scene(2, (0, 2, 2))
    inputs, right = as_image(features), as_image(functional.one_hot(truth, 3).float())
    pixels = torch.tensor([26, 0, 95])
    assert encoder.mask_loss(inputs, right, GRID) == pytest.approx(0, abs=1e-3)
    assert encoder.mask_loss(inputs, right.flatten(2)[..., pixels], GRID, pixels) == pytest.approx(0, abs=1e-3)
    assert encoder.mask_loss(inputs, torch.full((1, 3, 16, 24), 1 / 3), (16, 24)) == pytest.approx(1.0986, abs=1e-3)


@pytest.mark.parametrize("count", [1, 100])
def test_scenes_that_never_change_give_finite_groups(world, count):
    features = world.scene(0)[0].expand(count, -1, -1)
    grouping = FeatureGrouping(WIDTH, GRID, 3, WINDOW)
    grouping.fit(features)
    assert grouping(features).isfinite().all()
