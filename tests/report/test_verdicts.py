import numpy as np
import pytest

from compogen.metrics.segmentation import fixed_blocks
from compogen.report.verdicts import mask_warning, score_warnings


def central_objects(count=40):
    """Ellipses near the middle, as a photographer frames an animal."""
    random = np.random.default_rng(0)
    centres, radii = random.normal(32, 4, (2, count, 1, 1)), random.uniform(12, 26, (2, count, 1, 1))
    return (np.hypot(*((np.mgrid[:64, :64][:, None] - centres) / radii)) < 1).astype(np.uint8)


def test_central_objects_pass_unless_they_are_those_of_other_pictures():
    masks = central_objects()
    pictures = 120 * masks[..., None] + np.random.default_rng(0).integers(100, size=(*masks.shape, 3))
    assert mask_warning(masks) is None
    assert mask_warning(masks, pictures=pictures) is None
    assert "do not follow its objects" in mask_warning(masks, pictures=pictures[::-1])


def test_bands_that_waver_are_warned_of_unless_there_are_too_few():
    bands = np.stack([np.roll(fixed_blocks((64, 64), 3), shift % 3, axis=0) for shift in range(20)])
    assert "hardly depend on the image" in mask_warning(bands)
    assert mask_warning(bands[:5]) is None
    assert mask_warning(bands[:0]) is None


def test_masks_of_the_padding_are_warned_of():
    padding = np.zeros((20, 64, 64), dtype=bool)
    for number, one in enumerate(padding):
        sides = one if number % 2 else one.T
        sides[: 4 + number] = sides[-4 - number :] = True
    assert "padding" in mask_warning(padding.astype(int), padding)


def test_nothing_found_in_most_pictures():
    masks = central_objects()
    masks[:15] = 0
    assert mask_warning(masks) is None
    masks[:30] = 0
    assert "nothing in most images: 30 of 40" in mask_warning(masks)


def rows(metric, values, split="ood", n=500):
    return [{"method": name, "split": split, "metric": metric, "value": values[name], "n": n} for name in values]


def test_a_good_run_and_no_rows_give_nothing():
    good = rows("mbo", {"encoder": 0.1, "replay+search": 0.8, "blocks": 0.2, "disc": 0.5, "k-means": 0.81})
    assert score_warnings(good + rows("accuracy", {"replay+search": 0.9, "majority": 0.5})) == []
    assert score_warnings([]) == []


def test_trivial_baselines_are_told_once_with_the_strongest():
    found = rows("mbo", {"search": 0.43, "blocks": 0.44, "disc": 0.52, "k-means": 0.7})
    (warning,) = score_warnings(found + rows("fg-ari", {"search": 0.3, "blocks": 0.29}))
    assert "mBO on ood is 0.43 for `search` and 0.52 for `disc`; FG-ARI" in warning
    (warning,) = score_warnings(rows("accuracy", {"supervised": 0.5, "majority": 0.5}))
    assert "commonest answer" in warning


def test_a_clear_lead_on_a_handful_of_pictures_is_unproven_and_not_a_failure():
    (warning,) = score_warnings(rows("accuracy", {"replay": 0.75, "majority": 0.5}, n=4))
    assert warning.startswith("Too few images")


def test_the_hardest_split_and_the_first_variant_are_judged():
    seen = rows("accuracy", {"encoder": 0.5, "majority": 0.5}, "id")
    unseen = rows("accuracy", {"encoder": 0.9, "majority": 0.5}) + rows("accuracy", {"encoder": 0.1})
    assert (len(score_warnings(seen)), len(score_warnings(seen + unseen))) == (1, 0)


@pytest.mark.parametrize(("n", "count"), [(20, 0), (2000, 1)])
def test_replay_must_do_more_harm_than_noise(n, count):
    values = {"encoder": 0.8, "search": 0.9, "replay": 0.72, "replay+search": 0.8}
    found = score_warnings(rows("accuracy", values, n=n) + rows("accuracy/worst-group", values, "test", n))
    assert len(found) == count
    assert all("Replay made things worse" in one and "worst-group accuracy on test" in one for one in found)


def test_a_simple_baseline_that_clearly_wins_is_told_mildly():
    (warning,) = score_warnings(rows("accuracy", {"replay": 0.7, "whole-image": 0.8, "random-paste": 0.9}))
    assert warning.startswith("A simpler method") and "`random-paste`" in warning
