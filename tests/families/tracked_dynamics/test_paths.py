"""Track tables, the baselines and the dynamics, on paths whose answers are known."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from compogen.families.tracked_dynamics.dynamics import SlotDynamics, SlotDynamicsConfig
from compogen.interfaces.forecasts import Detections, TrackTable
from compogen.interfaces.real_videos import cast_of
from compogen.pipeline.scoring.real_videos import STANDING_STILL, ConstantVelocity, PathTrials, candidate_sets


def table(centres):
    """From [frame, track, (x, y)], NaN where unseen. Slots run against the numbers, as reused ones can."""
    found = []
    for frame in np.asarray(centres, np.float32):
        shown = np.flatnonzero(~np.isnan(frame[:, 0]))[::-1]
        found.append(
            Detections(shown + 1, len(frame) - shown, np.pad(frame[shown], ((0, 0), (0, 2)), constant_values=5))
        )
    return TrackTable.of((100, 100), found)


def walking(velocities, frames=12):
    return 20 + np.arange(frames)[:, None, None] * np.array(velocities, float)


@pytest.mark.parametrize("seed", range(3))
def test_paths_follow_each_track_through_its_gaps_and_end_with_the_clip(seed):
    rng = np.random.default_rng(seed)
    centres = np.where(rng.random((9, 4, 1)) < 0.4, np.nan, rng.integers(100, size=(9, 4, 2)))
    tracks, padded = table(centres), np.pad(centres, ((2, 2), (0, 0), (0, 0)), constant_values=np.nan)
    plain = [padded[frame : frame + 5, number - 1] for frame, number in zip(tracks.frames, tracks.numbers, strict=True)]
    assert_array_equal(np.concatenate(tracks.paths(3, 2), axis=1)[..., :2], plain)
    assert_array_equal(tracks.by_frame(tracks.boxes, tracks.most_at_once)[tracks.places], tracks.boxes)


def test_a_masks_boxes():
    mask = np.zeros((6, 8), np.uint8)
    mask[1:3, 2:6] = 3
    assert (Detections.of(mask).slots.tolist(), Detections.of(mask).boxes.tolist()) == ([3], [[4, 2, 4, 2]])
    assert Detections.of(mask, first=0).slots.tolist() == [0, 3]


@pytest.mark.parametrize("rule", [ConstantVelocity(3, False), ConstantVelocity(5, False), ConstantVelocity(5, True)])
def test_constant_velocity_is_exact_on_straight_paths_with_gaps(rule):
    centres = walking([(3, 4), (0, -1)])
    centres[5, 0] = np.nan
    trials = PathTrials.of([table(centres)], 5, 2)
    assert trials.scores(rule(trials.paths.seen, 2))["position-error/2"] == (pytest.approx(0, abs=1e-4), 7 + 9)
    assert trials.scores(STANDING_STILL(trials.paths.seen, 2))["position-error/2"][0] == pytest.approx(88 / 16)


def test_the_fitted_line_is_numpys():
    seen = np.random.default_rng(0).normal(size=(1, 6, 4))
    slope, start = np.polyfit(np.arange(-3, 1), seen[0, 2:, :2], 1)
    assert_allclose(ConstantVelocity(4, True)(seen, 3)[0, -1], start + 3 * slope)


def test_the_window_is_long_for_noise_and_short_for_turns():
    noisy = walking([(1, 1)], 200) + np.random.default_rng(0).normal(size=(200, 1, 2))
    turns = np.arange(200)[:, None, None] / 5
    circling = 30 * np.concatenate([np.cos(turns), np.sin(turns)], axis=2)
    assert [PathTrials.of([table(one)], 8, 5).best_constant_velocity().window for one in (noisy, circling)] == [8, 2]


def test_a_leads_error_counts_tracks_and_not_frames():
    trials = PathTrials.of([table(walking([(1, 0), (3, 0)]))], 2, 1)
    exact, still = trials.paths.future, STANDING_STILL(trials.paths.seen, 1)
    assert trials.lead(exact, still) == pytest.approx((2, np.std([1, 3], ddof=1) / 2**0.5))


def test_dynamics_ignore_the_order_of_slots_and_free_ones_and_heed_neighbours():
    dynamics, seen = SlotDynamics(4, 3, SlotDynamicsConfig()).eval(), 0.4 + 0.1 * torch.rand(1, 3, 4, 4)
    for weight in dynamics.parameters():
        torch.nn.init.normal_(weight, std=0.2)
    seen[0, 0, 1] = torch.nan
    padded = torch.cat([torch.full((1, 2, 4, 4), torch.nan), seen.flip(1)], dim=1)
    torch.testing.assert_close(dynamics(padded)[:, 2:].flip(1), dynamics(seen), atol=1e-4, rtol=1e-4)
    assert not torch.allclose(dynamics(seen[:, :2]), dynamics(seen)[:, :2], atol=1e-3)


def test_a_cast_moves_and_is_seen_together():
    centres = walking([(2, 0), (0, 0), (1, 1), (0, 2), (2, 2)])
    centres[8:, 2], centres[:8, 3], centres[3:, 4] = np.nan, np.nan, np.nan
    assert cast_of(table(centres), 4)[0].tolist() == [1, 3, 5]
    assert cast_of(table(centres), 2)[0].tolist() == [1, 3]
    assert not len(cast_of(table(centres * np.nan), 2)[0])


def test_candidates_never_overlap_or_leave_their_clip():
    assert [one.tolist() for one in candidate_sets([9, 3, 6], 4)] == [[0, 4, 12], [1, 5, 13]]
    assert not candidate_sets([3], 4)
