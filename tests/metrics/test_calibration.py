import numpy as np
import pytest
import torch

from compogen.metrics.accuracy import majority_answers
from compogen.metrics.calibration import class_offsets


def test_offsets_undo_a_bias_towards_one_class():
    margins = torch.randn(200) + 1
    logits = torch.cat([torch.stack([margins, -margins], 1), torch.stack([-margins, margins], 1)]) / 2
    logits[:, 0] += 1
    shares = torch.eye(2).repeat_interleave(200, dim=1)
    scale, offsets = class_offsets(lambda scale, offsets: logits * scale + offsets, shares, 1e-4)
    assert float((offsets[1] - offsets[0]) / scale) == pytest.approx(1, abs=0.02)


def test_the_majority_baseline_may_repeat_a_class_and_ignores_unlabelled_backgrounds():
    objects, background = majority_answers(np.array([[2, 2], [2, 2], [0, -1]]), np.array([-1, -1, 1]), 2)
    assert (objects.tolist(), background.tolist()) == ([[2, 2], [2, 2]], [1, 1])
