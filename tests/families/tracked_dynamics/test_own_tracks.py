"""The job with the real tracker."""

import numpy as np
import pytest
import torch

import compogen
from compogen.metrics import mbo
from compogen.runs.replay_config import VideoAdaptationConfig
from compogen.runs.segmentation_config import PatchesConfig, SegmentationConfig
from compogen.runs.settings import override
from compogen.segmentation.encoder import SceneEncoder
from compogen.segmentation.replay.training import Photos
from compogen.support.registry import SEGMENTERS
from compogen.tracking.adapting import adapt_to_tracks
from tests.families.tracked_dynamics.footage import OWN_TRACKS, by_colours, circling, small_settings
from tests.segmentation.photographs.outline import photograph


@pytest.mark.usefixtures("no_report")
def test_a_run_tracks_the_objects_of_its_segmenter(small_photo, tmp_path, monkeypatch):
    monkeypatch.setitem(SEGMENTERS, "my.colours", by_colours)
    data, settings = circling(tmp_path, masks=True), small_settings(small_photo) | OWN_TRACKS
    rows = compogen.learn(
        data,
        tmp_path / "run",
        steps=2,
        settings=settings | {"pairs.scenes": 0},
        device="cpu",
    )
    scores = {row["method"]: row["value"] for row in rows if row["metric"] == "video-mbo"}
    assert scores["tracked-dynamics"] > 0.5 > scores["blocks"]
    assert len(compogen.load(tmp_path / "run", device="cpu").follow(data, [range(12)])[0].tracks.frames)


def test_tracks_teach_the_segmenter_what_it_does_not_find():
    """The tracks mark a patch of plain gravel, which only they can teach."""
    config = SegmentationConfig(segmenter="replay", patches=PatchesConfig(fewest=64, most=64))
    encoder = SceneEncoder.of(config, torch.device("cpu")).remembering()
    frames, labels = [], np.zeros((25, 112, 112), np.uint8)
    for time, mask in enumerate(labels):
        frames.append(photograph("grass").convert("RGB").crop((time, 0, time + 112, 112)))
        frames[-1].paste(photograph("gravel").convert("RGB").crop((0, 0, 42, 42)), (10 + 2 * time, 35))
        mask[35:77, 10 + 2 * time : 52 + 2 * time] = 1
    settings = override(VideoAdaptationConfig(), {"scenes": 0, "steps": 60, "enough": 1, "gain": 0.01})
    tracks = [(mask, {1: 0.9}) for mask in labels]
    head, note = adapt_to_tracks(encoder, Photos(frames.__getitem__, 25), tracks, settings, 0, None)
    assert "was adapted" in note and "Against the tracks" in note
    before, after = (
        mbo(one(frames[-1], True, False).mask((112, 112)), labels[-1]) for one in (encoder, encoder.with_head(head))
    )
    assert after > max(0.5, before + 0.1)
