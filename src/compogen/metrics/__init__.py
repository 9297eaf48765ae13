"""Measures on plain arrays, which score any model.

The examples assume `import numpy as np` and `from compogen.metrics import *`.
"""

from compogen.metrics.codes import code_changes
from compogen.metrics.groups import group_accuracies, worst_group_accuracy
from compogen.metrics.overlap import corloc, mbo, miou, segmentation_scores
from compogen.metrics.probes import object_separability
from compogen.metrics.ranking import CollapseWarning, rank_predictions
from compogen.metrics.reconstruction import lpips, mse, psnr, ssim
from compogen.metrics.segmentation import foreground_ari
from compogen.metrics.similarity import cka, rsa, transition_similarity
from compogen.metrics.tracks import video_scores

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
