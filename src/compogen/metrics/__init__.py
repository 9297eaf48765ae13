"""Measures on plain arrays, which score any model.

The examples assume `import numpy as np` and `from compogen.metrics import *`.
"""

from compogen.metrics.accuracy import group_accuracies, worst_group_accuracy
from compogen.metrics.codes import CollapseWarning, cka, code_changes, rank_predictions, rsa, transition_similarity
from compogen.metrics.overlap import corloc, mbo, miou, segmentation_scores
from compogen.metrics.probes import object_separability
from compogen.metrics.reconstruction import lpips, mse, psnr, ssim
from compogen.metrics.segmentation import foreground_ari, video_scores

__all__ = [
    "CollapseWarning",
    "cka",
    "code_changes",
    "corloc",
    "foreground_ari",
    "group_accuracies",
    "lpips",
    "mbo",
    "miou",
    "mse",
    "object_separability",
    "psnr",
    "rank_predictions",
    "rsa",
    "segmentation_scores",
    "ssim",
    "transition_similarity",
    "video_scores",
    "worst_group_accuracy",
]
