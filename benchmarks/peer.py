"""Masks by ncut-pytorch, as its README shows. This runs in an environment of its own: peer.py FOLDER OUT BACKBONE."""

import sys
from pathlib import Path

import numpy as np
import torch
from ncut_pytorch import Ncut, kway_ncut
from PIL import Image
from transformers import AutoModel

SIDE, SLOTS, BATCH = 224, 7, 8
MEAN, DEVIATION = torch.tensor([0.485, 0.456, 0.406]), torch.tensor([0.229, 0.224, 0.225])


@torch.no_grad()
def main(folder: Path, out: Path, backbone: str) -> None:
    model, files = AutoModel.from_pretrained(backbone).eval(), sorted(folder.iterdir())
    grid = SIDE // model.config.patch_size
    out.mkdir()
    for first in range(0, len(files), BATCH):
        pictures = [Image.open(file).convert("RGB") for file in files[first : first + BATCH]]
        pixels = torch.from_numpy(np.stack([picture.resize((SIDE, SIDE)) for picture in pictures]))
        tokens = model(((pixels / 255 - MEAN) / DEVIATION).permute(0, 3, 1, 2)).last_hidden_state[:, -(grid**2) :]
        for file, picture, features in zip(files[first:], pictures, tokens, strict=False):
            scores = kway_ncut(Ncut(n_eig=SLOTS).fit_transform(features)).T.unflatten(1, (grid, grid))
            masks = torch.nn.functional.interpolate(scores[None], picture.size[::-1], mode="bilinear")[0]
            Image.fromarray(masks.max(dim=0).indices.byte().numpy()).save(out / f"{file.stem}.png")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3])
