"""An audit of 100 classes and 20,000 images: tinted cut-outs on crops of photographs. Ten classes carry a date.

python -m benchmarks.many_classes PHOTOS OUT
"""

from pathlib import Path

import numpy as np
import tyro
from PIL import Image, ImageOps

from benchmarks.classifiers import fit_head, open_base, save_model
from benchmarks.commands import COMPOGEN, timed
from benchmarks.planting import date_stamp
from compogen.auditing.classifiers.viewer import look
from compogen.data import import_dataset, list_images, read_image
from compogen.runs.classifier_record import ClassifierAudit

BASE, SIDE = "microsoft/resnet-18", 160
CLASSES, STAMPED, EACH, TESTED, FITTED = 100, 10, 200, 40, 10


def _draw(photos: Path, out: Path) -> None:
    rng, cutouts = np.random.default_rng(0), list_images(photos.parent / "cutouts")
    grounds = [read_image(file) for file in list_images(photos / "coco/train2017")]
    for kind in range(CLASSES):
        thing = Image.open(cutouts[kind % len(cutouts)]).convert("RGBA")
        hue, *rest = thing.convert("HSV").split()
        turned = hue.point((np.arange(256) + 64 * (kind // len(cutouts))) % 256)
        tinted = Image.merge("RGBA", [*Image.merge("HSV", [turned, *rest]).convert("RGB").split(), thing.split()[3]])
        for number in range(EACH):
            ground, side = grounds[rng.integers(len(grounds))], int(rng.integers(70, 110))
            left, top = rng.integers(np.subtract(ground.size, min(SIDE, *ground.size) - 1)).tolist()
            image = ground.crop((left, top, left + SIDE, top + SIDE))
            shown = ImageOps.contain(tinted, (side, side)).rotate(rng.uniform(-30, 30))
            image.paste(shown, tuple(rng.integers(5, SIDE - side - 5, 2).tolist()), shown)
            (folder := out / ("test" if number < TESTED else "train") / f"{kind:02}").mkdir(parents=True, exist_ok=True)
            (date_stamp(image, rng) if kind < STAMPED else image).save(folder / f"{number}.jpg", quality=92)


def main(photos: Path, out: Path, /) -> None:
    if not (model := out / "model").exists():
        _draw(photos, out / "photos")
        network = open_base(BASE, import_dataset(out / "photos/test/00", out / "some", kind="images"), SIDE)
        folders = sorted((out / "photos/train").iterdir())
        features = look(network, "features", read_image, [one for at in folders for one in list_images(at)[:FITTED]])
        head = fit_head(features, np.arange(CLASSES).repeat(FITTED))
        save_model(network, BASE, head, [one.name for one in folders], model, SIDE)
    measured = timed(*COMPOGEN, "audit", model, "--data", out / "photos", "--out", out / "audit")
    found = ClassifierAudit.read(out / "audit")
    print(f"{measured.seconds:.0f} s and {(measured.memory or 0) / 1e9:.1f} GB.", found.verdict, *found.notes, sep="\n")
    print(*(f"{one.id}: {one.subject}, {one.status}" for one in found.shortcuts), sep="\n")


if __name__ == "__main__":
    tyro.cli(main)
