"""The commands that release 975d2ea ran for `format2/release.tar.xz`, and what is read from their folders.

They run on that release and on today's code, so only the public API may be used here. The archive is never made
again. It came from `PYTHONPATH=CHECKOUT/src python -m tests.stored.photo_cases FOLDER ARCHIVE.tar.xz`.
"""

import json
import shutil
import sys
import tarfile
from pathlib import Path

import huggingface_hub.constants
import numpy as np
import torch
from PIL import Image
from torch.optim.optimizer import register_optimizer_step_post_hook

import compogen
from compogen.data import Dataset, import_dataset
from tests.stored.cases import SEED, pixels, save_blank

# The archive's `hub` is a download cache that holds these, with random weights.
BACKBONE, VIT, RESNET = "tiny/dinov2", "tiny/vit", "tiny/resnet"
PATCHES = {"backbone": BACKBONE, "patches.fewest": 36, "patches.most": 64}
FEW = {"backbone": BACKBONE, "train_images": 8, "test_images": 2}
PHOTO = FEW | PATCHES | {"slots": 4, "search.close_up": 16, "replay.scenes": 16}
PROBE = FEW | {"replay.scenes": 8}
DINOSAUR = FEW | {"slots": 3, "grid": 6, "dim": 8, "decoder": {"hidden": 8, "depth": 1}}
TRACKED = PATCHES | {"context": 3, "horizon": 2, "slots": 5, "pairs.scenes": 0, "training.batch": 8}
TRACKED |= {"train_frames": 12, "test_frames": 8}
TRACKED |= {"dynamics.width": 8, "contrastive": {"grid": 4, "channels": 4, "hidden": 8, "dim": 4, "context": 2}}
# The preset, data, settings and steps of each run.
RUNS = {
    "photo": ("photo", "masks", PHOTO, None),
    "photo-on-boxes": ("photo", "boxes", PHOTO, None),
    "probe": ("probe", "masks", PROBE | {"base": RESNET}, None),
    "probe-of-vit": ("probe", "masks", PROBE | {"base": VIT}, None),
    "dinosaur": ("dinosaur", "masks", DINOSAUR, 6),
    "tracked-dynamics": ("tracked-dynamics", "footage", TRACKED, 6),
}
AUDITS = "audit", "audit-of-table", "audit-of-encoders", "repair"
COLOURS = {"red": (220, 30, 30), "blue": (30, 30, 220), "grass": (60, 140, 60), "sand": (200, 190, 130)}


def use_hub(root, patch=setattr):
    patch(huggingface_hub.constants, "HF_HUB_CACHE", str(root / "hub"))
    patch(huggingface_hub.constants, "HF_HUB_OFFLINE", True)


def learn(name, root, out, command=None):
    preset, data, settings, steps = RUNS[name]
    options = {"seed": SEED, "steps": steps, "settings": settings, "device": "cpu"}
    return (command or compogen.learn)(preset=preset, data=root / "data" / data, out=out, **options)


def outputs(name, root, run):
    """Arrays by name: what the model of each stage makes of a few held-out images, or of a clip."""
    data, found = Dataset(root / "data" / RUNS[name][1]), {}
    for stage in [path.stem for path in run.glob("*.safetensors")]:
        model = compogen.load(run, stage=stage, device="cpu")
        made = _of_clip(model, root / "clip") if data.is_video else _of_images(model, data)
        found |= {f"{stage}:{key}": np.asarray(value) for key, value in made.items()}
    return found


def _of_images(model, data):
    predictions = model.predict([data.picture(index) for index in data.splits["id"][:2]])
    things = [thing for one in predictions for thing in one.objects]
    found = {
        "latents": np.stack([one.latent for one in predictions]),
        "names": [str(thing.name) for thing in things],
        "confidence": [float(thing.confidence or 0) for thing in things],
        "surprise": [float(one.surprise or 0) for one in predictions],
    }
    if predictions[0].mask is not None:
        found["masks"] = np.concatenate([one.mask.ravel() for one in predictions])
    return found


def _of_clip(model, clip):
    found = model.predict(clip)
    arrays = {"latents": found.latents, "latent_rollout": found.latent_rollout}
    for label, tracks in ("tracks", found.tracks), ("rollout", found.rollout):
        arrays[f"{label}/frames"] = np.concatenate([track.frames for track in tracks])
        arrays[f"{label}/boxes"] = np.concatenate([np.hstack([track.centres, track.sizes]) for track in tracks]) / 100
    return arrays


def described(data):
    """All that a dataset gives, as sums."""
    found = {"hash": data.hash, "splits": {name: part.tolist() for name, part in data.splits.items()}}
    found |= {"frames": int(data.frames.sum()), "offsets": data.offsets.tolist(), "sources": list(data.sources)}
    found["pictures"] = [[*(one := data.picture(at)).size, int(np.sum(one))] for at in range(len(data.frames))]
    found["labels"] = data.labels and [list(data.labels.object_names), data.labels.objects.tolist()]
    annotations = map(data.annotation, range(len(data.frames)))
    return found | {"annotations": [[list(one.classes), one.instances.sum((1, 2)).tolist()] for one in annotations]}


def _ground(rng, colour, height, width):
    return colour + rng.integers(-12, 12, (height // 16, width // 16, 1)).repeat(16, 0).repeat(16, 1)


def _make_data(root, scratch):
    rng, lines = np.random.default_rng(0), ["filename,mask,object1,background,split"]
    for name in "masks", "boxes", "footage":
        (scratch / name).mkdir(parents=True)
    for number, split in enumerate(["train"] * 12 + ["val"] * 4 + ["test"] * 8):
        thing = ("red", "blue")[number % 2]
        ground = ("grass", "sand")[number // 2 % 2 if split == "test" else number % 2]
        height, width = 16 * rng.integers(7, 10, 2)
        (row, column), radius = rng.uniform(0.35, 0.65, 2) * (height, width), rng.uniform(22, 32)
        disc = np.hypot(np.arange(height)[:, None] - row, np.arange(width) - column) < radius
        image = np.where(disc[..., None], COLOURS[thing], _ground(rng, COLOURS[ground], height, width))
        Image.fromarray(image.astype(np.uint8)).save(scratch / f"masks/{number}.png")
        Image.fromarray(disc.astype(np.uint8)).save(scratch / f"masks/mask{number}.png")
        lines.append(f"{number}.png,mask{number}.png,{thing},{ground},{split}")
        if number < 12:
            shutil.copy(scratch / f"masks/{number}.png", scratch / "boxes")
            box = column / width, row / height, 2 * radius / width, 2 * radius / height
            (scratch / f"boxes/{number}.txt").write_text(" ".join(map(str, (number % 2, *box))))
    (scratch / "masks/labels.csv").write_text("\n".join(lines))
    (root / "clip").mkdir()
    ground = _ground(rng, (120, 120, 120), 80, 112)
    for time in range(80):
        mask, image = np.zeros((80, 112), np.uint8), ground.copy()
        for number, colour in enumerate(("red", "blue")):
            x, y = round(30 + 50 * number + 9 * np.cos(time / 4)), round(40 + 18 * np.sin(time / 4 + 2 * number))
            mask[y - 11 : y + 11, x - 11 : x + 11] = number + 1
            image[mask == number + 1] = COLOURS[colour]
        Image.fromarray(image.astype(np.uint8)).save(scratch / f"footage/frame{time}.png")
        Image.fromarray(mask).save(scratch / f"footage/frame{time}_mask.png")
        if time < 6:
            shutil.copy(scratch / f"footage/frame{time}.png", root / "clip")
    for name in "masks", "boxes":
        import_dataset(scratch / name, root / "data" / name)
    import_dataset(scratch / "footage", root / "data/footage", kind="videos", horizon=2)


def _make_hub(root):
    import transformers as hf

    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 32}
    resnet = hf.ResNetConfig(embedding_size=8, hidden_sizes=[16], depths=[1], id2label={0: "red", 1: "blue"})
    models = {
        BACKBONE: hf.Dinov2WithRegistersModel(hf.Dinov2WithRegistersConfig(patch_size=4, mlp_ratio=1, **sizes)),
        VIT: hf.ViTModel(hf.ViTConfig(patch_size=8, intermediate_size=16, **sizes)),
        RESNET: hf.ResNetForImageClassification(resnet),
    }
    for name, model in models.items():
        repository, revision = root / "hub" / f"models--{name.replace('/', '--')}", "1" * 40
        for weight in model.parameters():  # or many would be alike, and could be exchanged unnoticed
            weight.data += 0.02 * torch.randn_like(weight) * (weight.ndim == 1)
        model.bfloat16().float().save_pretrained(repository / "snapshots" / revision)  # which compresses to half
        processor = {"image_mean": [0.4] * 3, "image_std": [0.3] * 3, "size": 32}
        (repository / "snapshots" / revision / "preprocessor_config.json").write_text(json.dumps(processor))
        (repository / "refs").mkdir()
        (repository / "refs/main").write_text(revision)


def _thin(optimiser, *_):
    """No setting narrows the Transformer of tracked-dynamics, so most of its weights are kept at zero."""
    for group in optimiser.param_groups:
        for weight in group["params"]:
            if weight.numel() > 4000:
                weight.data *= torch.arange(weight.numel()).view_as(weight) % 29 == 0


def _record(root, scratch):
    from matplotlib.figure import Figure

    from tests.stored.record import interrupted_after, remove

    Figure.savefig = save_blank
    (root / "expected").mkdir(parents=True)
    _make_data(root, scratch)
    _make_hub(root)
    use_hub(root)
    save = Image.Image.save  # galleries are stored black, or they would take megabytes
    Image.Image.save = lambda one, *rest, **named: save(
        one.point([0] * 768) if one.mode == "RGB" else one, *rest, **named
    )
    register_optimizer_step_post_hook(_thin)
    for data in (root / "data").iterdir():
        (root / f"expected/{data.name}.json").write_text(json.dumps(described(Dataset(data))))
    for name in RUNS:
        learn(name, root, root / "runs" / name)
        np.savez(root / f"expected/{name}.npz", **outputs(name, root, root / "runs" / name))
    with interrupted_after(3):
        learn("dinosaur", root, root / "interrupted/dinosaur")
    learn("photo", root, root / "interrupted/photo", compogen.train)  # before its replay

    data, options = root / "data/masks", {"seed": SEED, "device": "cpu"}
    own = {"backbone": BACKBONE, "masks": "own"}
    (table := Path("predictions.csv")).write_text(
        "filename,prediction\n" + "".join(f"{at}.png,{('red', 'blue')[at // 2 % 2]}\n" for at in range(16, 24))
    )
    compogen.audit(RESNET, data, root / "runs/audit", settings=own, **options)
    compogen.audit(table, data, root / "runs/audit-of-table", **options)
    compogen.audit([pixels], data, root / "runs/audit-of-encoders", settings={"steps": 5}, **options)
    compogen.repair(RESNET, data, root / "runs/repair", settings=own | {"scenes": 16}, **options)
    remove([table, *root.rglob(".lock")])


if __name__ == "__main__":
    import os

    from tests.stored.record import anonymous

    folder, archive = (Path(argument).resolve() for argument in sys.argv[1:])
    folder.mkdir()
    os.chdir(folder)
    os.environ["COMPOGEN_CACHE"] = str(folder / "cache")
    torch.set_num_threads(1)
    _record(folder / "archive", folder / "inputs")
    with tarfile.open(archive, "w:xz", preset=9) as file:
        file.add(folder / "archive", ".", filter=anonymous)
