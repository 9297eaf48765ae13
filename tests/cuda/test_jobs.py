import math

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import compogen
from compogen.cli.main import main
from compogen.training import batches
from compogen.worlds import make
from compogen.worlds.video.grid import shapes
from compogen.worlds.video.world import write_world
from tests.presets import IMAGE_PRESETS, VIDEO_PRESETS

STEPS = 5
EVERY_STAGE_CAPTURED = {
    "replay.steps": STEPS,
    "search.steps": STEPS,
    "search.left_alone": 0,
    "published_replay.steps": STEPS,
    "published_search.steps": STEPS,
}


@pytest.fixture(scope="session")
def videos(tmp_path_factory):
    return write_world(shapes(20), tmp_path_factory.mktemp("videos") / "data", size=40, held_out=40, pairs=60)


def whole_job(preset, scenes, settings, run, replays):
    compogen.train(preset, scenes, run, steps=STEPS, settings=settings, device="cuda")
    model = compogen.load(run, device="cuda")
    replayable = model.refusal(model.config, "replay") is None
    for variant in ("ours", "published") if replayable else ():
        compogen.replay_run(run, variant=variant, device="cuda")
    rows = compogen.evaluate(run, variant="published", device="cuda")
    assert all(math.isfinite(row["value"]) for row in rows)
    assert replays[f"training {preset}"]
    assert (bool(replays["replay"]), bool(replays["search"])) == (replayable, model.decoder is not None)

    on_card, on_host = (compogen.load(run, device=device) for device in ("cuda", "cpu"))
    assert len(on_card.predict(scenes.frames[:3])) == 3
    frames = scenes.frames[:16]
    differences = (on_card.encode(frames).cpu() - on_host.encode(frames)).abs().amax(dim=(1, 2))
    assert differences.median() < 0.02  # an untrained encoder's near ties may fall either way
    compogen.export(run, run.parent / "arrays", split="val", search=True, device="cuda")


@pytest.mark.parametrize("preset", IMAGE_PRESETS)
def test_every_image_preset_does_the_whole_job(preset, scenes, tiny, checkpoint, tmp_path, strict):
    base = {"encoder.base": checkpoint("Dinov2")} if IMAGE_PRESETS[preset].encoder.base else {}
    whole_job(preset, scenes, tiny | EVERY_STAGE_CAPTURED | base, tmp_path / "run", strict)


@pytest.mark.parametrize(
    ("preset", "changes"),
    [
        ("paper-g-vae", {"encoder.kind": "slot-attention", "micro_batch": 4, "slots": 6}),
        ("paper-g-vae", {"encoder.lora": True}),
        ("paper-g-vae", {"loss.cross_slot": 0.1, "loss.pixel_share": 0.5}),
        ("layered", {"layers.overlaps": True}),
        ("polynomial", {"decoder.degree": 0}),
        ("polynomial", {"decoder.degree": 2}),
    ],
)
def test_other_settings_do_the_whole_job(preset, changes, scenes, tiny, checkpoint, tmp_path, strict):
    base = {"encoder.base": checkpoint("Dinov2")} if "encoder.lora" in changes else {}
    whole_job(preset, scenes, tiny | EVERY_STAGE_CAPTURED | changes | base, tmp_path / "run", strict)


@pytest.mark.parametrize("dynamics", ["own", "transformer"])
@pytest.mark.parametrize("preset", VIDEO_PRESETS)
def test_every_video_preset_does_the_whole_job(preset, dynamics, videos, tmp_path, strict):
    if dynamics == "transformer" and not preset.endswith(("cwm", "cswm", "seq-ae")):
        pytest.skip("it trains no dynamics")
    settings = {"training.batch": 4} | ({} if dynamics == "own" else {"dynamics.kind": dynamics})
    if preset.endswith("slot-decoder"):
        compogen.train("cwm", videos, tmp_path / "cwm", steps=1, settings=settings, device="cuda")
        settings["frozen"] = tmp_path / "cwm"
    rows = compogen.learn(videos, tmp_path / "run", preset=preset, steps=STEPS, settings=settings, device="cuda")
    assert strict[f"training {preset}"] and all(math.isfinite(row["value"]) for row in rows)

    on_card, on_host = (compogen.load(tmp_path / "run", device=device) for device in ("cuda", "cpu"))
    frames = videos.frames[:3]
    torch.testing.assert_close(on_card.encode(frames).cpu(), on_host.encode(frames), atol=0.02, rtol=0.02)
    if on_card.has_dynamics:
        assert on_card.rollout(frames[:2], videos.actions[:4]).isfinite().all()


def test_data_too_large_for_the_card_is_read_ahead(scenes, videos, tiny, tmp_path, monkeypatch, strict):
    monkeypatch.setattr(batches, "RESIDENT_SHARE", 0)
    compogen.train("layered", scenes, tmp_path / "images", steps=STEPS, settings=tiny, device="cuda")
    compogen.train("cwm", videos, tmp_path / "videos", steps=STEPS, device="cuda")
    assert strict["training layered"] and strict["training cwm"]


@pytest.mark.parametrize("kind", ["patches", "slots", "flat"])
def test_an_audit_fits_every_head(kind, scenes, checkpoint, tmp_path, strict):
    shape = {"slots": (4, 8), "flat": (32,)}.get(kind)
    encoder = nn.Sequential(nn.Flatten(), nn.Linear(768, 32), nn.Unflatten(1, shape)).cuda() if shape else None
    settings = {"features": kind, "steps": STEPS}
    (found,) = compogen.audit(
        encoder or checkpoint("Dinov2"), scenes, tmp_path / "run", settings=settings, device="cuda"
    )
    assert all(strict[f"{head} head"] for head in found.fits["encoder"].validation)


def test_the_commands_take_the_card(scenes, videos, tiny, tmp_path, capsys):
    images, clips = tmp_path / "images", tmp_path / "clips"
    compogen.train("layered", scenes, images, steps=STEPS, settings=tiny)
    Image.fromarray(np.array(scenes.frames[0])).save(tmp_path / "scene.png")
    for arguments in (
        ["train", "cwm", "--data", videos.path, "--out", clips, "--steps", STEPS],
        ["align", clips, clips],
        ["export", clips, "--out", tmp_path / "arrays", "--split", "val"],
        ["predict", images, tmp_path / "scene.png", "--json"],
    ):
        before = torch.cuda.memory_stats()["allocation.all.allocated"]
        main([*map(str, arguments), "--device", "cuda"])
        assert torch.cuda.memory_stats()["allocation.all.allocated"] > before + 10


def test_a_world_model_learns_in_bfloat16(tmp_path):
    data = make("shapes", tmp_path / "data", size=200)
    rows = compogen.learn(data, tmp_path / "run", steps=2000, device="cuda")
    hits = {row["method"]: row["value"] for row in rows if row["metric"] == "hits@1/10"}
    assert hits["cwm"] > hits["no-dynamics"] + 0.2
