import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

from compogen import CompogenError
from compogen.metrics import mbo, video_scores
from compogen.metrics.segmentation import unlinked


def noisy_clip(seed):
    """Stripes that come and go, and a guess that swaps their labels now and then."""
    rng = np.random.default_rng(seed)
    truth = np.stack([np.tile(np.repeat(np.arange(4) * (rng.random(4) < 0.8), 2), (2, 1)) for _ in range(20)])
    labels, guess = np.arange(6), []
    for frame in truth:
        labels = rng.permutation(labels) if rng.random() < 0.3 else labels
        guess.append(np.where(rng.random(frame.shape) < 0.3, rng.integers(6, size=frame.shape), labels[frame]))
    return np.stack(guess), truth


@pytest.mark.parametrize("seed", range(3))
def test_a_clip_is_scored_as_one_volume(seed):
    guess, truth = noisy_clip(seed)
    scores = video_scores(iter(guess), iter(truth))
    assert scores["video-mbo"] == pytest.approx(mbo(np.vstack(guess), np.vstack(truth)))
    assert scores["video-fg-ari"] == pytest.approx(adjusted_rand_score(truth[truth > 0], guess[truth > 0]))


def test_scores_agree_with_trackeval():
    trackeval = pytest.importorskip("trackeval")
    from pycocotools import mask as rle

    def detections(clip):
        names = [np.setdiff1d(frame, 0) for frame in clip]
        masks = [[frame == name for name in own] for frame, own in zip(clip, names, strict=True)]
        return [own - 1 for own in names], [[rle.encode(np.asfortranarray(m, np.uint8)) for m in own] for own in masks]

    overlaps = trackeval.datasets._base_dataset._BaseDataset._calculate_mask_ious
    for seed in range(20):
        guess, truth = noisy_clip(seed)
        (true_ids, true_masks), (ids, masks) = detections(truth), detections(guess)
        data = {"gt_ids": true_ids, "tracker_ids": ids, "num_gt_ids": 3, "num_timesteps": len(truth)}
        data |= {"num_gt_dets": sum(map(len, true_ids)), "num_tracker_dets": sum(map(len, ids))}
        data["similarity_scores"] = [overlaps(*pair, is_encoded=True) for pair in zip(true_masks, masks, strict=True)]
        theirs = trackeval.metrics.CLEAR({"PRINT_CONFIG": False}).eval_sequence(data)["IDSW"]
        scores = video_scores(guess, truth)
        assert scores["id-switches"] == theirs > 0

        def tube(clip, name):
            return dict(enumerate(rle.encode(np.asfortranarray(frame == name, np.uint8)) for frame in clip))

        tubes = [tube(guess, name) for name in range(6)], [tube(truth, name) for name in (1, 2, 3)]
        theirs = trackeval.metrics.TrackMAP._compute_track_ious(*tubes, iou_function="mask")
        assert scores["video-mbo"] == pytest.approx(theirs.max(axis=0).mean())


def test_a_swap_is_two_switches_even_after_a_gap_and_unknown_pixels_do_not_count():
    truth = np.array([[[1, 2, -1]], [[0, 0, -1]], [[1, 2, -1]]])
    assert video_scores(truth.clip(0) * 7 + 1, truth) == {"video-mbo": 1, "video-fg-ari": 1, "id-switches": 0}
    swapped = video_scores(np.array([[[1, 2, 1]], [[0, 0, 1]], [[2, 1, 1]]]), truth)
    assert swapped == pytest.approx({"video-mbo": 1 / 3, "video-fg-ari": -0.5, "id-switches": 2})


@pytest.mark.parametrize("shape, cause", [((3, 2, 8), "count of frames"), ((2, 8, 2), "shape"), ((2, 8), "integers")])
def test_clips_that_do_not_fit_are_refused(shape, cause):
    with pytest.raises(CompogenError, match=cause):
        video_scores(np.ones(shape, dtype=int), np.ones((2, 2, 8), dtype=int))


def test_unlinked_regions_are_numbered_by_size():
    assert unlinked(np.array([[0, 0, 0, 2, 5, 5]])).tolist() == [[0, 0, 0, 2, 1, 1]]
