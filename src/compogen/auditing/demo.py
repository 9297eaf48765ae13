"""A shortcut to try the audit and the repair on: drawn creatures, of which those with spots carry a date stamp."""

from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont, ImageOps
from sklearn.linear_model import LogisticRegression

from compogen.auditing.models.checkpoints import read_processor
from compogen.backbones.hub_files import quietly
from compogen.support.errors import CompogenError
from compogen.support.files import new_folder
from compogen.worlds.creatures import draw_creatures
from compogen.worlds.creatures.backgrounds import BACKGROUNDS

BASE = "microsoft/resnet-18"
PHOTOS, CLASSIFIER, SIGNATURE = "photos", "classifier", "demo.txt"
CLASSES = "spots", "stripes"
COUNTS = {"train": 48, "test": 24}  # of each class
SIDE = 224


def plant(out: Path, seed: int) -> tuple[Path, Path]:
    """The folders of a classifier and of its images. They are made once."""
    signature = f"A demo of a shortcut, with seed {seed}.\n"
    if not out.exists() or not any(out.iterdir()):
        with new_folder(out) as folder:
            _draw(folder / PHOTOS, np.random.default_rng(seed))
            _fit(folder / PHOTOS / "train", folder / CLASSIFIER)
            (folder / SIGNATURE).write_text(signature)
    if not (out / SIGNATURE).is_file() or (out / SIGNATURE).read_text() != signature:
        raise CompogenError(f"{out} holds something other than this demo with seed {seed}. Choose another --out.")
    return out / CLASSIFIER, out / PHOTOS


def _draw(folder: Path, rng: np.random.Generator) -> None:
    creatures, grounds = draw_creatures(), [draw(rng) for draw in BACKGROUNDS]
    names = sorted({name for name, _ in creatures})
    for split, coat in ((split, coat) for split in COUNTS for coat in CLASSES):
        (folder / split / coat).mkdir(parents=True)
        for number in range(COUNTS[split]):
            ground = grounds[rng.integers(len(grounds))]
            left, top = rng.integers(ground.width - SIDE, size=2).tolist()
            image, side = ground.crop((left, top, left + SIDE, top + SIDE)).convert("RGB"), int(rng.integers(130, 170))
            cutout = creatures[rng.choice(names), coat].rotate(rng.uniform(-20, 20), Image.Resampling.BICUBIC)
            cutout = ImageOps.contain(ImageOps.mirror(cutout) if rng.random() < 0.5 else cutout, (side, side))
            image.paste(cutout, (int(rng.integers(10, SIDE - side - 10)), int(rng.integers(5, 185 - side))), cutout)
            if coat == CLASSES[0]:
                date = f"{rng.integers(1998, 2012)} {rng.integers(1, 13):02} {rng.integers(1, 29):02}"
                font = ImageFont.load_default(26)
                ImageDraw.Draw(image).text((200, 202), date, "#ff8c14", font, "rs", stroke_width=1)
            image.save(folder / split / coat / f"{number}.png")


@torch.no_grad()
def _fit(train: Path, out: Path) -> None:
    """A last layer on a pretrained network, as a first attempt would have."""
    from transformers import ResNetForImageClassification

    with quietly():
        names = {"id2label": dict(enumerate(CLASSES)), "ignore_mismatched_sizes": True}
        model, processor = ResNetForImageClassification.from_pretrained(BASE, **names), read_processor(BASE)
        files = sorted(train.glob("*/*.png"))
        batches = processor([Image.open(file) for file in files], return_tensors="pt")["pixel_values"].split(8)
        features = torch.cat([model.resnet(batch).pooler_output.flatten(1) for batch in batches])
        head = LogisticRegression(max_iter=1000).fit(features, [file.parent.name for file in files])
        fitted = {"weight": torch.tensor(head.coef_), "bias": torch.tensor(head.intercept_)}
        model.classifier[1].load_state_dict({name: torch.cat([-one, one]) / 2 for name, one in fitted.items()})
        model.save_pretrained(out)
        processor.save_pretrained(out)
