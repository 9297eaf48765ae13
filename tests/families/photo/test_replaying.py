from unittest import mock

import numpy as np
import pytest
import torch
from sklearn.kernel_ridge import KernelRidge
from torch.nn import functional

from compogen.families.photo.config import PhotoConfig, ReadoutConfig
from compogen.families.photo.fitting import code, invariance_projection, pasting_harm
from compogen.families.photo.readout import Novelty, Readout, held_out, named


def test_the_projection_shrinks_only_the_direction_that_moving_changes():
    here = torch.randn(50, 1, 4)
    there = here + torch.randn(50, 1, 1) * torch.tensor([0, 0, 1, 0])
    assert torch.allclose(invariance_projection(here, there, 2)[0], torch.tensor([1, 1, 1 / 3, 1]).diag(), atol=1e-5)


@pytest.mark.parametrize("kept", [1.0, -1.0])
def test_replay_is_left_out_where_the_cut_outs_lack_what_tells_the_class(kept):
    """The first feature is of the object, and the second of a ground that is neutral in a quarter of the images."""
    signs = 2.0 * (torch.arange(400) % 2) - 1
    behind = signs * (torch.arange(400) >= 100)
    real, moved = (
        torch.stack([things, grounds, 3 + 0 * signs], dim=1) + torch.randn(400, 3) / 4
        for things, grounds in ((signs, behind), (kept * signs, behind[torch.randperm(400)]))
    )
    train = mock.MagicMock(classes=functional.one_hot((signs > 0).long()).bool().numpy(), __len__=lambda _: 400)
    encoder = mock.Mock(each=lambda *_: real[:, 1:])
    harm = pasting_harm(encoder, PhotoConfig(), train, real, torch.cat([real, moved]), [*range(400)])
    assert ("left out" in harm) == (kept < 0)


def test_replay_turns_a_readout_from_the_background_to_the_object():
    def views(thing, ground):
        return torch.stack([thing - 0.5, 4 * (ground - 0.5), 3 + 0 * thing], dim=1)[:, None] + 0.1 * torch.randn(
            200, 1, 3
        )

    thing, host = (torch.arange(200) % 2).float(), (torch.arange(200) // 2 % 2).float()
    real, moved, unseen = views(thing, thing), views(thing, host), views(thing, 1 - thing)
    classes = functional.one_hot(thing.long()).bool()

    def accuracy(seen, change):
        readout = Readout.fit(code(seen, change), classes, ReadoutConfig(), range(len(seen) - 200))
        return np.mean(
            [readout(one).argmax() == wanted for one, wanted in zip(code(unseen, change), thing, strict=True)]
        )

    change = invariance_projection(functional.normalize(real, dim=2), functional.normalize(moved, dim=2), 1)
    assert accuracy(real, torch.eye(3)[None]) < 0.1 and accuracy(torch.cat([real, moved]), change) > 0.95


def test_the_readout_is_class_balanced_kernel_ridge_regression():
    codes, labels, new = torch.randn(30, 5), (torch.arange(30) < 6).long(), torch.randn(4, 5)
    readout = Readout.fit(codes, functional.one_hot(labels).bool(), ReadoutConfig(sharpness=3, ridge=0.3))
    unit = [functional.normalize(part - codes.mean(dim=0)).numpy() for part in (codes, new)]
    plain = KernelRidge(alpha=0.3, kernel="rbf", gamma=1.5)
    plain.fit(unit[0], np.eye(2)[labels] - 0.5, sample_weight=np.where(labels, 15 / 6, 15 / 24))
    assert torch.stack([*map(readout, new)]).numpy() == pytest.approx(plain.predict(unit[1]) + 0.5, abs=3e-3)


def test_held_out_predictions_are_those_of_fitting_again_without_an_object_and_its_copies():
    points, targets, origins = torch.randn(9, 3), torch.randn(9, 2), torch.tensor([0, 1, 2, 3, 4, 1, 3, 1, 0])
    kernel = (-torch.cdist(points, points).square()).exp()
    found = held_out(torch.linalg.inv(kernel + 0.2 * torch.eye(9)), targets, origins)
    for left_out in origins == torch.arange(5)[:, None]:
        plain = KernelRidge(alpha=0.2, kernel="rbf", gamma=1).fit(points[~left_out], targets[~left_out])
        assert found[left_out].numpy() == pytest.approx(plain.predict(points[left_out]), abs=1e-4)


def test_a_rare_class_is_named_about_as_well_as_a_common_one():
    def drawn(labels):
        return torch.randn(len(labels), 30) + 2.5 * labels[:, None] * torch.eye(30)[0]

    labels = (torch.arange(500) < 50).long()
    readout = Readout.fit(drawn(labels), functional.one_hot(labels).bool(), ReadoutConfig())
    recalls = [np.mean([readout(one).argmax() == kind for one in drawn(torch.full([400], kind))]) for kind in (0, 1)]
    assert min(recalls) > 0.7


def test_several_classes_are_named_only_where_training_pictures_had_several():
    classes = torch.tensor([[1, 1, 0], [0, 0, 1], [1, 0, 0]] * 5).bool()
    readout = Readout.fit(classes.float(), classes, ReadoutConfig())
    names = [{thing.name for thing in named(readout, one.float(), ("a", "b", "c"), 1)} for one in classes[:3]]
    assert names == [{"a", "b"}, {"c"}, {"a"}]


def test_novelty_flags_the_share_asked_for_of_like_pictures_and_all_unlike_ones():
    def drawn(count, axis):
        return torch.randn(count, 16) + 10 * torch.eye(16)[axis]

    novelty = Novelty.fit(drawn(400, 0), drawn(40, 0), 0.05, ReadoutConfig())
    like, unlike = (np.mean([novelty(one) > novelty.limit for one in drawn(1000, axis)]) for axis in (0, 1))
    assert 0.02 < like < 0.09 and unlike == 1


def test_nothing_is_named_where_training_had_pictures_of_nothing():
    classes = torch.eye(3, dtype=torch.bool).repeat(4, 1)
    readout = Readout.fit(classes.float(), classes[:, :2], ReadoutConfig())
    assert [[thing.name for thing in named(readout, code, ("a", "b"), 1)] for code in torch.eye(3)] == [
        ["a"],
        ["b"],
        [],
    ]


def test_one_stray_picture_in_a_small_set_does_not_let_others_through():
    alike, (stray, new) = torch.eye(9)[0] + 0.05 * torch.randn(30, 9), torch.eye(9)[1:3]
    novelty = Novelty.fit(torch.cat([alike[:20], -alike[:1] + stray]), alike[20:25], 0.01, ReadoutConfig())
    assert max(map(novelty, alike[25:])) < novelty.limit < novelty(new)


def test_novelty_follows_its_settings_and_stores_them():
    train = torch.eye(6)
    one, two = (Novelty.fit(train, train[:0], 0.1, ReadoutConfig(neighbours=count)) for count in (1, 2))
    assert [Novelty(**novelty._asdict())(train[0]) for novelty in (one, two)] == [0, 0.5]
