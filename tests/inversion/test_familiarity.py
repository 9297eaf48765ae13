import math

import numpy as np
import pytest
import torch
from PIL import Image

from compogen.data.io.images import prepare_image, unpadded_place
from compogen.inversion.familiarity import Familiarity, most_surprise


def test_unseen_combinations_are_familiar_however_they_are_padded_and_noise_is_not(scenes):
    train, val, ood = (scenes.frames[scenes.splits[name]] for name in ("train", "val", "ood"))
    fitted = Familiarity.fit(train, val, 0.02)
    assert np.mean(fitted.unlike(ood)) <= 0.05
    padded = [prepare_image(Image.fromarray(frame), (16, 25)) for frame in ood]
    np.testing.assert_allclose(fitted.distances(padded), fitted.distances(ood))
    assert all(fitted.unlike(np.random.default_rng(0).integers(256, size=(10, 16, 16, 3), dtype=np.uint8)))


@pytest.mark.parametrize("size", [(1, 1), (3, 40), (200, 130)])
def test_one_frame_of_any_size_is_familiar_to_itself(size):
    frames = np.full((1, *size, 3), 30, dtype=np.uint8)
    assert Familiarity.fit(frames, frames, 0.02).unlike([frames[0], frames[0] + 100]) == [False, True]


def test_a_grey_background_is_not_padding():
    frame = np.full((8, 8, 3), 128, dtype=np.uint8)
    assert frame[unpadded_place(frame)].shape == frame.shape
    frame[3:5, 3:5] = 0
    assert frame[unpadded_place(frame)].shape == frame.shape
    frame[3:5] = 0
    assert unpadded_place(frame) == (slice(3, 5), slice(0, 8))


def test_a_small_val_raises_about_the_stated_share_of_false_alarms():
    draws = torch.empty(500, 19).exponential_()
    alarms = np.mean([math.exp(-most_surprise(val, 0.02)) for val in draws])
    assert 0.015 < alarms < 0.035  # the quantile of 19 gives 0.06
    assert most_surprise(torch.arange(101.0), 0.02) == pytest.approx(98)
    assert most_surprise(torch.tensor([3.0]), 0.02) == 3
