"""Augmentations for the supervised baseline. They draw on the device, so a step can be captured."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from compogen.data.store.dataset import Dataset
from compogen.families.images.image_set import ImageSet
from compogen.metrics.readout import Classes
from compogen.support.shares import own_share, share_count
from compogen.training.batches import Rows
from compogen.training.frames import random_shift

SHIFT = 1 / 16  # of the side
JITTER = 0.1  # of brightness and of contrast
PASTED_SHARE = 0.5


def _draws(images: Tensor, count: int) -> tuple[Tensor, ...]:
    """That many numbers from 0 to 1 for each image, [image, 1, 1, 1] each."""
    return own_share(torch.rand(count, len(images) * share_count(), 1, 1, 1, device=images.device).unbind())


def usual(images: Tensor) -> Tensor:
    """A random crop, a mirror, and a change of brightness and contrast."""
    mirror, brightness, contrast = _draws(images, 3)
    images = random_shift(images, max(1, round(SHIFT * max(images.shape[2:]))))
    images = torch.where(mirror < 0.5, images.flip(3), images) * (1 + JITTER * (2 * brightness - 1))
    grey = images.mean(dim=(1, 2, 3), keepdim=True)
    return (grey + (images - grey) * (1 + JITTER * (2 * contrast - 1))).clamp(0, 1)


class CopyPaste:
    """Moves an image's objects to any training background, by their true masks. An upper reference, and no baseline."""

    def __init__(self, dataset: Dataset, images: ImageSet, classes: Classes) -> None:
        assert dataset.masks is not None and dataset.labels is not None
        self._images, self._classes = images, classes
        self._masks = Rows(dataset.masks, images.device, images.indices)
        behind = dataset.labels.background[images.indices]
        order = behind.argsort(kind="stable")
        alike = np.roll(order, 1)[order.argsort()]
        alike = np.where(behind[alike] == behind, alike, np.arange(len(behind)))
        self._alike = torch.from_numpy(alike).to(images.device)  # another image of each one's background
        self._behind = torch.from_numpy(np.where(behind < 0, classes.empty, classes.objects + behind)).to(images.device)

    def __call__(self, images: Tensor, places: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        pasted, draw = _draws(images, 2)
        hosts = (draw.flatten() * len(self._images)).long().clamp(max=len(self._images) - 1)
        hosts = torch.where(pasted.flatten() < PASTED_SHARE, hosts, places)
        scenes = self._ground(hosts).lerp(images, self._inside(places))
        is_background = (targets >= self._classes.objects) & (targets < self._classes.empty)
        targets = torch.where(is_background, self._behind[hosts][:, None], targets)
        return torch.where(pasted < PASTED_SHARE, scenes, images), targets

    def _inside(self, places: Tensor) -> Tensor:
        return functional.interpolate((self._masks[places] > 0).float()[:, None], self._images.size, mode="area")

    def _ground(self, places: Tensor) -> Tensor:
        """With their objects painted over from like images, and with the mean colour where all have one."""
        pixels, hidden = self._images.pixels(places), self._inside(places).ceil()
        mean = (pixels * (1 - hidden)).sum(dim=(2, 3), keepdim=True) / (1 - hidden).sum(dim=(2, 3), keepdim=True)
        for _ in range(2):
            places = self._alike[places]
            pixels, hidden = pixels.lerp(self._images.pixels(places), hidden), hidden * self._inside(places).ceil()
        return pixels.lerp(mean.nan_to_num(0.5), hidden)
