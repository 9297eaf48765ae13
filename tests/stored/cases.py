"""The commands that a release ran for `format1/release.tar.xz`, and what is read from their runs.

`record.py` runs these on the release, and the tests on today's code. So only the public API may be used here.
"""

import json
import re
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image

import compogen
from compogen.data import Dataset

ROOT = "/recorded"  # stands for the unpacked archive, in settings and in stored files
SEED = 3  # not the default, which would hide a seed that is ignored


class Case(NamedTuple):
    preset: str
    data: str
    settings: dict
    replays: tuple = ()
    learn: bool = False
    steps: int = 4


def videos(size, resolution, held_out=1, pairs=0):
    return {"size": size, "resolution": resolution, "held_out": held_out, "pairs": pairs}


DATA = {
    "creatures": ("creatures", {"size": 150, "resolution": 12}),
    "crowded": ("creatures", {"size": 150, "resolution": 8, "layout": "free"}),
    "habitats": ("habitats", videos(1, 20, held_out=4, pairs=20)),
    "shapes": ("shapes", videos(1, 20, held_out=4)),
    "sprites": ("multi-dsprites", videos(4, 20, held_out=4)),
    "three-body": ("three-body", videos(3, 20, held_out=4)),
    "shapes-50": ("shapes", videos(1, 50)),
    "habitats-50": ("habitats", videos(1, 50)),
    "cubes-50": ("cubes", videos(1, 50)),
}

SEARCH = {"search.steps": 2, "search.prototypes": 4, "search.left_alone": 0.2}
IMAGES = SEARCH | {
    "dim": 8,
    "encoder": {"grid": 4, "width": 8, "depth": 1, "heads": 2, "slot_depth": 1, "hidden": 16, "background_dim": 3},
    "decoder": {"hidden": 16, "width": 8, "heads": 2, "head_dim": 4},
    "training.batch": 8,
    "readout_steps": 10,
    "test_images": 6,
    "theory_images": 0,
    "replay": {"steps": 3, "batch": 4, "real": 4},
    "published_replay": {"steps": 2, "batch": 4},
    "published_search.steps": 2,
}
LAYERS = {"dim": 12, "layers.texture_dim": 2, "layers.canvas": 8, "search.proposals": 2}
BASE = {"encoder.base": f"{ROOT}/backbone"}
FLAT = {"encoder.width": 2, "decoder.width": 2}
BOTH = "ours", "published"

IMAGE_CASES = {
    "layered": Case("layered", "creatures", IMAGES | LAYERS, BOTH, learn=True),
    "layered-crowded": Case("layered", "crowded", IMAGES | LAYERS, ("ours",)),
    "cross-attention": Case("cross-attention", "creatures", IMAGES | {"resolution": 8, "theory_images": 2}, BOTH),
    "supervised": Case("supervised", "creatures", IMAGES),
    "polynomial": Case("polynomial", "creatures", IMAGES | {"resolution": 8, "decoder.hidden": 4}, ("ours",)),
    "unstructured": Case("unstructured", "creatures", IMAGES | FLAT),
    "pretrained": Case("pretrained", "creatures", IMAGES | BASE, BOTH),
    "features": Case("features", "creatures", IMAGES | BASE, BOTH),
    "paper-g-vae": Case("paper-g-vae", "creatures", IMAGES | {"micro_batch": 4}, BOTH),
    "paper-g-vae-lora": Case(
        "paper-g-vae", "creatures", IMAGES | BASE | {"encoder.lora": True, "encoder.kind": "slot-attention"}
    ),
    "paper-g-supervised": Case("paper-g-supervised", "creatures", IMAGES),
    "paper-g-unstructured": Case("paper-g-unstructured", "creatures", IMAGES | FLAT),
}

CLIPS = {"training.batch": 4, "horizon": 2}
ENCODER = CLIPS | {
    "dim": 4,
    "encoder": {"layers": [[4, 5, 5, 0], [4, 3, 1, 1]], "hidden": 8},
    "dynamics": {"hidden": 16, "width": 8, "heads": 2, "depth": 1},
}
DECODER = {"slots": 3, "decoder": {"layers": [[4, 1, 1]], "output": [5, 5], "dim": 4}}
FRAMES = SEARCH | LAYERS | {"encoder": {"width": 8, "hidden": 16, "background_dim": 3}, "decoder.hidden": 16}
FRAMES |= {"training.batch": 4, "replay": {"batch": 4, "real": 4}, "resolution": 8}
FRAMES |= {"slots": 3}  # barely trained slots look alike, and rounding would decide the order of more

VIDEO_CASES = {
    "cwm": Case("cwm", "habitats", ENCODER, learn=True),
    "cswm": Case("cswm", "shapes", ENCODER),
    "crl": Case("crl", "habitats", ENCODER),
    "ae": Case("ae", "shapes", ENCODER),
    "seq-ae": Case("seq-ae", "sprites", ENCODER),
    "slot-attention": Case("slot-attention", "shapes", ENCODER | DECODER),
    "slot-decoder": Case("slot-decoder", "habitats", CLIPS | DECODER | {"frozen": f"{ROOT}/runs/cwm"}),
    "layered-dynamics": Case(
        "layered-dynamics", "shapes", CLIPS | {"dynamics.hidden": 16, "images": FRAMES}, ("ours",), steps=14
    ),
    "paper-p-cwm": Case("paper-p-cwm", "sprites", ENCODER),
    "paper-p-cswm": Case("paper-p-cswm", "three-body", ENCODER | {"encoder.layers": [[4, 3, 1, 1]]}),
    "paper-p-crl": Case("paper-p-crl", "sprites", ENCODER),
    "paper-p-ae": Case("paper-p-ae", "three-body", ENCODER),
    "paper-p-seq-ae": Case("paper-p-seq-ae", "shapes", ENCODER),
    "paper-p-slot-attention": Case("paper-p-slot-attention", "sprites", ENCODER | DECODER),
    "paper-p-slot-decoder": Case(
        "paper-p-slot-decoder", "sprites", CLIPS | DECODER | {"frozen": f"{ROOT}/runs/paper-p-cwm"}
    ),
}
CASES = IMAGE_CASES | VIDEO_CASES

# Each is stopped after so many optimiser steps. Muon's count beside Adam's, and paper-g-vae gets as far as its replay.
INTERRUPTED = {"layered-crowded": 2, "pretrained": 4, "paper-g-vae": 6, "cswm": 2}

STUDY = {
    "seeds": [SEED],
    "data": {
        "creatures": {"world": "creatures", "size": 150, "resolution": 8},
        "shapes": {"world": "shapes", "size": 2, "resolution": 20, "train_sizes": [1]},
        "own": {"path": "data/sprites"},
    },
    "models": {
        "Layered": {
            "preset": "layered",
            "data": "creatures",
            "steps": 2,
            "settings": IMAGES | LAYERS,
            "vary": {"replay.learning_rate": [0.001]},
            "replay": True,
            "variants": BOTH,
        },
        "CWM": {"preset": "cwm", "data": ["shapes", "own"], "steps": 2, "settings": ENCODER, "align_with": "C-SWM"},
        "C-SWM": {"preset": "cswm", "data": "shapes", "steps": 2, "settings": ENCODER},
        "Slots": {"preset": "slot-decoder", "data": "shapes", "steps": 2, "settings": CLIPS | DECODER, "frozen": "CWM"},
    },
    "figures": {"Prediction": {"metrics": "mrr/2", "data": "shapes"}},
}


def save_blank(figure, file, **options):
    """In place of `Figure.savefig`, which would take longer than all the rest. Figures are still built."""
    Image.new("RGB", (8, 8)).save(file, "png")


def within(root, settings):
    return json.loads(json.dumps(settings).replace(ROOT, root.as_posix()))


def command(name, root, out, changes=None):
    """Trains and replays the case into `out`, or resumes it there."""
    case = CASES[name]
    data, options = root / "data" / case.data, {"seed": SEED, "steps": case.steps, "device": "cpu"}
    settings = within(root, case.settings) | (changes or {})
    if case.learn:
        compogen.learn(data, out, preset=case.preset, settings=settings, **options)
    else:
        compogen.train(case.preset, data, out, settings=settings, **options)
    for variant in case.replays:
        compogen.replay_run(out, variant=variant, device="cpu")


def stored_settings(refusal):
    return dict(re.findall(r"^  (\S+): (.*) -> ", str(refusal), re.MULTILINE))


def resume(name, root, out):
    """As a user would where the preset's values have changed since."""
    try:
        command(name, root, out)
    except compogen.CompogenError as refusal:
        command(name, root, out, stored_settings(refusal))


def score(name, run):
    published = "published" in CASES[name].replays or name == "paper-g-unstructured"
    return compogen.evaluate(run, variant="published" if published else "ours", device="cpu")


def pixels(images):
    """An encoder whose features are the same to the last bit on any machine."""
    return images[:, :, ::4, ::4].flatten(1)


def audit(root, out):
    settings = {"train_images": 64, "val_images": 16, "test_images": 24, "grid": 2, "steps": 10}
    encoders = [pixels, str(root / "backbone")]
    return compogen.audit(encoders, root / "data/creatures", out, seed=SEED, settings=settings, device="cpu")


@torch.no_grad()
def outputs(name, root, run):
    """Arrays by name: what the model of each stage makes of a few held-out frames."""
    data, found = Dataset(root / "data" / CASES[name].data), {}
    models = {path.stem: (run, path.stem) for path in run.glob("*.safetensors")}
    if (run / "supervised").exists():
        models["supervised"] = run / "supervised", None
    for label, (folder, stage) in models.items():
        model = compogen.load(folder, stage=stage, device="cpu")
        made = (_of_video if data.is_video else _of_images)(model, data)
        found |= {f"{label}:{key}": np.asarray(value) for key, value in made.items()}
    return found


def _of_images(model, data):
    frames = data.frames[data.splits["ood"][:3]]
    latents, predictions = model.encode(frames), model.predict(frames)
    things = [thing for one in predictions for thing in (*one.objects, one.background) if thing]
    found = {
        "latents": latents,
        "searched": np.stack([one.latent for one in predictions]),
        "names": [f"{thing.name} in slot {thing.slot}" for thing in things],
        "confidence": [thing.confidence for thing in things],
    }
    if model.decoder is not None:
        found["decoded"] = model.decoder(latents).values[..., ::3, ::3]
        found["surprise"] = [one.surprise for one in predictions]
    if predictions[0].mask is not None:
        found["masks"] = np.stack([one.mask for one in predictions])
    return found


def _of_video(model, data):
    first = data.offsets[data.splits["id"][0]]
    frames = data.frames[first : first + 2]
    found = {"latents": model.encode(frames)}
    if model.network.dynamics is not None:
        found["rollout"] = model.rollout(frames, None if data.actions is None else data.actions[first : first + 4], 3)
    if model.network.decoder is not None:
        found["decoded"] = model.decode(found["latents"])[:, ::3, ::3] / 255
    return found


def exported(run, out):
    """The first few rows of each exported array."""
    compogen.export(run, out, split="id", device="cpu")
    return {path.stem: np.load(path)[:3] for path in out.glob("*.npy")}


def full_size():
    """(preset, data, settings) for each preset at its own sizes, on each kind of data that changes it."""
    for cases, kinds in (
        (IMAGE_CASES, ("creatures", "crowded")),
        (VIDEO_CASES, ("shapes", "sprites", "three-body", "shapes-50", "habitats-50", "cubes-50")),
    ):
        for name, case in cases.items():
            needed = {key: value for key, value in case.settings.items() if key in ("frozen", "encoder.base")}
            # Only C-SWM's encoder depends on the size of a grid world.
            own = [data for data in kinds if name.endswith("cswm") or not data.endswith("-50")]
            for data in [case.data] if "frozen" in needed else own:
                if name == case.preset and (name, data) != ("layered-dynamics", "three-body"):  # it stacks frames
                    yield name, data, needed
