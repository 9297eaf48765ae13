"""What a user would run without compogen, as whole commands in plain transformers.

python plain_commands.py encode FOLDER MODEL            only encodes each image, at 224 px
python plain_commands.py classify FOLDER MODEL COUNT    classifies so many images, going round the folder
python plain_commands.py sam FOLDER MODEL OUT           SAM 2's automatic masks, with its authors' default settings
"""

import itertools
import sys
from pathlib import Path

import numpy as np
import torch
import transformers
from PIL import Image

BATCH = 8
MEAN, DEVIATION = torch.tensor([0.485, 0.456, 0.406]), torch.tensor([0.229, 0.224, 0.225])
POINTS, LEAST_IOU, LEAST_STABILITY, MOST_OVERLAP = 32, 0.8, 0.95, 0.7
PROMPTS = 1  # in a batch. Its authors' 64 take twice as long on a CPU.


def _pixels(files: list[Path], side: int) -> torch.Tensor:
    pixels = np.stack([Image.open(file).convert("RGB").resize((side, side)) for file in files])
    return ((torch.from_numpy(pixels) / 255 - MEAN) / DEVIATION).permute(0, 3, 1, 2)


def _through(model: torch.nn.Module, files: list[Path]) -> None:
    for first in range(0, len(files), BATCH):
        model(_pixels(files[first : first + BATCH], 224))


def encode(files: list[Path], name: str) -> None:
    _through(transformers.AutoModel.from_pretrained(name), files)


def classify(files: list[Path], name: str, count: str) -> None:
    model = transformers.AutoModelForImageClassification.from_pretrained(name)
    _through(model, [*itertools.islice(itertools.cycle(files), int(count))])


def sam(files: list[Path], name: str, out: str) -> None:
    """transformers' own pipeline needs torchvision. This one is faster, as it filters masks before enlarging them."""
    model = transformers.Sam2Model.from_pretrained(name)
    side = model.config.prompt_encoder_config.image_size
    points = torch.cartesian_prod(*[(torch.arange(POINTS) + 0.5) * side / POINTS] * 2)
    for file in files:
        embeddings, found, kept = model.get_image_embeddings(_pixels([file], side)), [], []
        for part in points.split(PROMPTS):
            answer = model(image_embeddings=embeddings, input_points=part[None, :, None])
            logits, scores = answer.pred_masks.flatten(0, 2), answer.iou_scores.flatten()
            stability = (logits > 1).sum(dim=(1, 2)) / (logits > -1).sum(dim=(1, 2))
            is_good = (scores > LEAST_IOU) & (stability > LEAST_STABILITY)
            found += zip(scores[is_good].tolist(), logits[is_good], strict=True)
        for _, logits in sorted(found, key=lambda one: -one[0]):
            if all((logits.minimum(one) > 0).sum() < MOST_OVERLAP * (logits.maximum(one) > 0).sum() for one in kept):
                kept.append(logits)
        masks = torch.nn.functional.interpolate(torch.stack(kept)[None], Image.open(file).size[::-1], mode="bilinear")
        np.save(Path(out, file.stem), (masks[0] > 0).numpy())


if __name__ == "__main__":
    with torch.no_grad():
        work = {"encode": encode, "classify": classify, "sam": sam}[sys.argv[1]]
        work(sorted(Path(sys.argv[2]).rglob("*.jpg")), *sys.argv[3:])
