import math

from numpy.testing import assert_allclose

import compogen
from compogen.support.registry import SEGMENTERS
from tests.families.tracked_dynamics.footage import OWN_TRACKS, by_colours, circling, small_settings


def test_a_run_on_real_video_trains_as_a_graph_and_predicts_as_on_the_cpu(small_photo, tmp_path, strict, monkeypatch):
    monkeypatch.setenv("COMPOGEN_EAGER", "0")
    monkeypatch.setitem(SEGMENTERS, "my.colours", by_colours)
    data, run = circling(tmp_path, masks=True), tmp_path / "run"
    rows = compogen.learn(
        data,
        run,
        steps=8,
        settings=small_settings(small_photo) | OWN_TRACKS,
        device="cuda",
    )
    assert strict["training tracked-dynamics"] and all(math.isfinite(row["value"]) for row in rows)

    card, host = (compogen.load(run, device=name) for name in ("cuda", "cpu"))
    (clip,) = card.follow(data, [range(12)])
    assert len(clip.tracks.frames)
    assert_allclose(card.ahead(clip.tracks), host.ahead(clip.tracks), atol=0.1)
    found, expected = (model.predict(tmp_path / "frames") for model in (card, host))
    assert_allclose(found.latent_rollout, expected.latent_rollout, atol=0.02, rtol=0.02)
