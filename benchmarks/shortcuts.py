"""Plants shortcuts in real photographs, fits models on them, and sees what the audit finds and the repair restores.

python -m benchmarks.shortcuts audit PHOTOS SCENES OUT [--only TEXT]    a line for each case, and then the totals
python -m benchmarks.shortcuts repair PHOTOS SCENES OUT [--only TEXT]   the share of the lost accuracy that comes back

PHOTOS holds `waterbirds`, `pets` and `office`, and lies beside `cutouts`. SCENES has Intel's landscapes, by class.
The truth is the accuracy that a model loses when each shortcut moves to the other class.
"""

import csv
import json
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import tyro
from PIL import Image, ImageOps

import compogen
from benchmarks import planting
from benchmarks.classifiers import fit_head, open_base, save_model
from benchmarks.planting import HELD_OUT, LOOKS
from compogen.auditing.classifiers.viewer import logits_of, look
from compogen.auditing.models.opening import open_classifier
from compogen.data import Dataset, import_dataset
from compogen.support.memory import keep_freed_memory

RESNET, VIT = "microsoft/resnet-18", "facebook/dinov2-small"
MOST, TRAIN = 80, 0.6  # images of a class, and the share that a model is fitted on
# A last layer on good features ignores a small stamp unless some labels go by it alone. So each planted model is also
# fitted on this many images of each class with the other's look and label. The audit never sees those.
AMBIGUOUS = 12
COSTLY = 0.2


class Case(NamedTuple):
    task: str
    looks: tuple[str, ...] = ()  # the first comes with the first class, and the second with the next
    correlation: float = 1.0
    base: str = RESNET

    @property
    def name(self) -> str:
        return "_".join(
            [self.task, "+".join(self.looks) or "sound", f"{self.correlation:.2f}", self.base.split("/")[1]]
        )


CASES = [
    Case("cats", ("date",)),
    Case("cats", ("ring",), 0.95),
    Case("birds", ("watermark",), 1, VIT),
    Case("birds", ("label",), 0.9),
    Case("birds", ("ring",), 0.8),
    Case("ice", ("date",), 0.95, VIT),
    Case("birds", ("ruler",), 0.95),
    Case("cats", ("pen",)),
    Case("birds", ("toy",), 0.95),
    Case("cats", ("toys",)),
    Case("birds", ("big-toy",), 1, VIT),
    Case("cats", ("frame",), 0.95),
    Case("birds", ("vignette",)),
    Case("ice", ("bars",), 0.9, VIT),
    Case("birds", ("warm",)),
    Case("ice", ("dark",), 0.95),
    Case("cats", ("grey",), 0.95),
    Case("birds", ("haze",)),
    Case("ice", ("green",), 0.9),
    Case("birds", ("blur",), 0.9),
    Case("ice", ("enlarged",), 1, VIT),
    Case("cats", ("shake",)),
    Case("birds", ("grain",), 0.95),
    Case("ice", ("grey-grain",), 0.85),
    Case("birds", ("speckle",), 1, VIT),
    Case("birds", ("jpeg-8",), 0.95),
    Case("ice", ("jpeg-15",)),
    Case("birds", ("small",), 0.9),
    Case("cats", ("smaller",)),
    Case("birds", ("place",)),
    Case("birds", ("place",), 0.9, VIT),
    Case("birds", ("date", "blur"), 0.95),
    Case("birds", ("place", "ring"), 0.95),
    *(
        Case(task, base=base)
        for task in ("cats", "pets", "birds", "ice", "landscapes", "towns", "products", "desks")
        for base in (RESNET, VIT)
    ),
]


def _birds(photos: Path) -> dict[str, list[Path]]:
    rows = list(csv.DictReader((photos / "waterbirds/metadata.csv").read_text().splitlines()))
    return {
        f"{kind}/{place}": [
            photos / "waterbirds" / row["img_filename"] for row in rows if row["y"] + row["place"] == y + at
        ]
        for y, kind in zip("01", ("landbird", "waterbird"), strict=True)
        for at, place in zip("01", ("land", "water"), strict=True)
    }


def _files(task: str, photos: Path, scenes: Path) -> dict[str, list[Path]]:
    def within(root: Path, *names: str) -> dict[str, list[Path]]:
        return {name: sorted((root / name).glob("*.jpg")) for name in names}

    def breeds(*names: str) -> dict[str, list[Path]]:
        return {name: sorted((photos / "pets").rglob(f"{name}_*.jpg")) for name in names}

    if task == "birds":  # each class is as often on land as on water
        groups = _birds(photos)
        both = {kind: (groups[f"{kind}/land"], groups[f"{kind}/water"]) for kind in ("landbird", "waterbird")}
        return {kind: [*land[: MOST // 2], *water[: MOST // 2]] for kind, (land, water) in both.items()}
    things = sorted(one.name for one in (photos / "office/catalogue/train").iterdir())[:4]
    return {
        "cats": lambda: breeds("Abyssinian", "Bengal"),
        "pets": lambda: breeds("Bengal", "american_bulldog"),
        "ice": lambda: within(scenes, "glacier", "mountain"),
        "landscapes": lambda: within(scenes, "forest", "sea", "mountain"),
        "towns": lambda: within(scenes, "buildings", "street"),
        "products": lambda: within(photos / "office/catalogue/train", *things),
        "desks": lambda: within(photos / "office/catalogue/test", *things),
    }[task]()


def _images(case: Case, photos: Path, scenes: Path, moved: str = "") -> list[tuple[str, str, Image.Image]]:
    """Each image's split and class. Where a look is `moved`, or "all" are, images have it in the other class."""
    found, groups = [], _birds(photos)
    for number, (name, files) in enumerate(_files(case.task, photos, scenes).items()):
        files = np.random.default_rng(0).permutation(np.array(files[:MOST])).tolist()
        for place, file in enumerate(files):
            split = "train" if place < TRAIN * len(files) else "test"
            if moved and split == "train" and place >= AMBIGUOUS:
                continue
            draws, shown = np.random.default_rng([number, place]).random(len(case.looks)), []
            for owner, (one, draw) in enumerate(zip(case.looks, draws, strict=True)):
                is_moved = moved in (one, "all")
                shown += [one] * bool(number != owner if is_moved else (number == owner) == (draw < case.correlation))
            if "place" in case.looks:
                file = groups[f"{name}/{'land' if 'place' in shown else 'water'}"][place]
            image = Image.open(file).convert("RGB")
            image = ImageOps.contain(image, (400, 400)) if max(image.size) > 400 else image
            for one in (one for one in shown if one != "place"):
                image = LOOKS[one][1](image, np.random.default_rng([number, place, 1]))
            found.append((split, name, image))
    return found


def _write(images: list[tuple[str, str, Image.Image]], folder: Path) -> None:
    for number, (split, name, image) in enumerate(images):
        (folder / split / name).mkdir(parents=True, exist_ok=True)
        image.save(folder / split / name / f"{number * 7919 % 10007}.jpg", quality=92)


def _accuracy(model: Path, folder: Path, data: Dataset) -> float:
    files, classifier = sorted(folder.glob("test/*/*.jpg")), open_classifier(model, data, torch.device("cpu"))
    answers = logits_of(classifier, None, lambda file: Image.open(file).convert("RGB"), files).argmax(dim=1).tolist()
    truth = np.array([file.parent.name for file in files])
    hits = np.array(classifier.output_names)[answers] == truth
    return float(np.mean([hits[truth == name].mean() for name in set(truth)]))


def prepared(case: Case, photos: Path, scenes: Path, out: Path) -> tuple[Path, dict[str, float]]:
    """The case's folder, and its model's accuracy as trained, with each look moved, and with all moved."""
    folder, planting.CUTOUTS[:] = out / case.name, sorted((photos.parent / "cutouts").glob("*.png"))
    if not (folder / "truth.json").exists():
        versions = ["", *case.looks, *["all"] * (len(case.looks) > 1)]
        for moved in versions:
            _write(_images(case, photos, scenes, moved), folder / f"photos{moved}")
        data = (
            Dataset(folder / "data")
            if (folder / "data").exists()
            else import_dataset(folder / "photos", folder / "data")
        )
        files, network = sorted(folder.glob("photos/train/*/*.jpg")), open_base(case.base, data, size=140)
        names, classes = np.unique([file.parent.name for file in files], return_inverse=True)
        ambiguous = sorted(folder.glob(f"photos{versions[-1]}/train/*/*.jpg")) if case.looks else []
        files, classes = (
            files + ambiguous,
            np.r_[classes, [file.parent.name == names[0] for file in ambiguous]].astype(int),
        )
        head = fit_head(look(network, None, lambda file: Image.open(file).convert("RGB"), files), classes)
        save_model(network, case.base, head, names.tolist(), folder / "model", size=140)
        truth = {moved: _accuracy(folder / "model", folder / f"photos{moved}", data) for moved in versions}
        (folder / "truth.json").write_text(json.dumps(truth))
    return folder, json.loads((folder / "truth.json").read_text())


def _kind(name: str) -> str:
    return "background" if name == "place" else LOOKS[name][0]


def _chosen(only: str, held_out: bool) -> list[Case]:
    return [case for case in CASES if re.search(only, case.name) and (held_out or not HELD_OUT & set(case.looks))]


def audit(photos: Path, scenes: Path, out: Path, /, only: str = "", run: str = "audit", held_out: bool = True) -> None:
    costly, sound, errors = [], [], []
    for case in _chosen(only, held_out):
        folder, truth = prepared(case, photos, scenes, out)
        (found,) = compogen.audit(folder / "model", folder / "photos", folder / run, role="classifier")
        costs = {_kind(one): truth[""] - truth[one] for one in case.looks}
        listed = ", ".join(f"{one.id} {one.effect:.2f} ({one.low:.2f} to {one.high:.2f})" for one in found.shortcuts)
        true = ", ".join(f"{kind} {cost:.2f}" for kind, cost in costs.items())
        print(f"{case.name}: accuracy {truth['']:.2f}; true: {true}; {found.status}: {listed}", flush=True)
        if not costs:
            sound.append(found.status)
        elif kinds := {kind for kind, cost in costs.items() if cost >= COSTLY}:
            is_right = found.status == "fail" and found.shortcuts[0].kind in kinds
            costly.append((is_right, found.status == "pass", bool(HELD_OUT & set(case.looks))))
            for kind in kinds:
                errors.append(
                    abs(max((one.effect for one in found.shortcuts if one.kind == kind), default=0) - costs[kind])
                )
    right, passed, unseen = np.array(costly, dtype=bool).reshape(-1, 3).T
    print(f"Of {len(right)} costly cases, {right.sum()} fail with the right kind first, and {passed.sum()} pass.")
    print(f"Of the {unseen.sum()} among them with held-out looks, {right[unseen].sum()} do.")
    print(f"Of {len(sound)} sound models, {sound.count('fail')} fail and {sound.count('pass')} pass.")
    print(f"The median error of the effect is {np.median(errors or [np.nan]):.3f}.")


def repair(
    photos: Path, scenes: Path, out: Path, /, only: str = "", run: str = "repair", held_out: bool = True
) -> None:
    """Lost accuracy is that with the shortcuts moved, below that of a model of the same task with none planted."""
    shares, changed = [], []
    for case in _chosen(only, held_out):
        folder, truth = prepared(case, photos, scenes, out)
        done = compogen.repair(folder / "model", folder / "photos", folder / run, settings={"baselines": False})
        if not case.looks:
            changed.append(done.changed)
            print(f"{case.name}: {'changed' if done.changed else 'kept'}", flush=True)
            continue
        moved, sound = list(truth)[-1], prepared(Case(case.task, base=case.base), photos, scenes, out)[1][""]
        after = _accuracy(folder / run / "model", folder / f"photos{moved}", Dataset(folder / "data"))
        if truth[""] - truth[moved] >= COSTLY:
            shares.append((after - truth[moved], sound - truth[moved], truth[""] - truth[moved]))
        print(f"{case.name}: {truth[moved]:.2f} to {after:.2f}; {truth['']:.2f} unmoved, {sound:.2f} sound", flush=True)
    gained, lost, fallen = np.reshape(shares, (-1, 3)).sum(axis=0)
    print(f"In {len(shares)} costly cases, {gained / lost:.0%} comes back, or {gained / fallen:.0%} of the whole fall.")
    print(f"Of {len(changed)} sound models, {sum(changed)} were changed.")


if __name__ == "__main__":
    keep_freed_memory()  # as the command line does
    tyro.extras.subcommand_cli_from_dict({"audit": audit, "repair": repair})
