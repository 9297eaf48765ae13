import numpy as np
import pytest
from sklearn.metrics import normalized_mutual_info_score

from compogen import CompogenError
from compogen.metrics.segmentation import fixed_blocks, mask_dependence, outline_contrast


def test_fixed_masks_give_zero_however_each_is_numbered():
    random = np.random.default_rng(0)
    masks = np.stack([random.permutation([-3, 0, 7, 900])[fixed_blocks((16, 16), 4)] for _ in range(10)])
    assert mask_dependence(masks) == pytest.approx(0, abs=1e-9)
    assert mask_dependence(np.zeros((10, 16, 16), dtype=int)) == 0


def test_independent_masks_give_one():
    bands = np.tile(np.arange(16) // 8, (16, 1))
    assert mask_dependence(np.stack([bands, bands.T])) == pytest.approx(1)


def test_two_masks_agree_with_scikit_learn():
    first = fixed_blocks((16, 16), 4)
    second = np.roll(first, 3, axis=1)
    expected = 1 - normalized_mutual_info_score(first.ravel(), second.ravel())
    assert mask_dependence(np.stack([first, second])) == pytest.approx(expected)


def test_what_differs_only_in_ignored_pixels_does_not_count():
    ignored = np.zeros((10, 16, 16), dtype=bool)
    ignored[::2, :4] = ignored[1::2, :, :4] = True
    masks = np.where(ignored, 5, fixed_blocks((16, 16), 2))
    assert mask_dependence(masks, ignored) == pytest.approx(0, abs=1e-9)
    assert mask_dependence(masks) > 0.2


def test_outline_contrast_is_the_step_at_outlines_over_the_steps_elsewhere():
    pictures = np.array([[[0, 10, 20, 60, 70, 255]]], dtype=np.uint8)[..., None]
    ignored = pictures[..., 0] == 255
    assert outline_contrast(np.array([[[0, 0, 0, 1, 1, 1]]]), pictures, ignored) == 4
    assert outline_contrast(np.array([[[0, 1, 1, 1, 1, 1]]]), pictures, ignored) == 0.5
    assert np.isnan(outline_contrast(np.zeros((1, 1, 6), dtype=int), pictures))


def test_nothing_to_compare_gives_nan_and_soft_masks_a_message():
    masks = np.zeros((2, 4, 4), dtype=int)
    assert np.isnan([mask_dependence(masks[:1]), mask_dependence(masks, masks == 0)]).all()
    with pytest.raises(CompogenError, match="integers"):
        mask_dependence(masks / 2)
