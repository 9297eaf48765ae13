import os

import numpy as np
import pytest
import torch
from skimage import data

import compogen
from compogen.backbones.patches import BACKBONE, Backbone


def test_dinov2_finds_the_objects_in_real_photographs():
    try:
        Backbone(BACKBONE, torch.device("cpu"))
    except compogen.CompogenError:
        if os.environ.get("CI"):
            raise
        pytest.skip("DINOv2 cannot be fetched")
    portrait, twins = compogen.segment([data.astronaut(), np.hstack([data.coffee()] * 2)])

    face, arm, shuttle, helmet, wall = portrait.mask[[120, 400, 170, 450, 30], [225, 70, 410, 400, 340]]
    assert face == arm == 1 and len({face, shuttle, helmet, wall}) == 4 and wall == 0
    left, right, table = twins.mask[[150, 150, 380], [290, 890, 600]]
    assert len({left, right, table}) == 3 and table == 0
