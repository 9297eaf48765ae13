"""What marks and other objects share: a region that is inpainted to take it away, and pasted to give it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

import cv2
import numpy as np
from PIL import Image
from scipy import ndimage

from compogen.auditing.shortcuts.degradations import as_image
from compogen.auditing.shortcuts.interface import Candidate, Edit
from compogen.auditing.shortcuts.survey import Survey
from compogen.compositing.pasting import inpainted
from compogen.data.store.annotations import resized

DONORS = 24
RIM = 0.008  # of the image's side, around a region
WANDERS = 0.08  # a region whose place varies by more than this share of the image has no fixed place
TRIES = 6  # places, of which the best is taken


class Donor(NamedTuple):
    layers: np.ndarray  # float [h, w, 5]: the region's colours less what shows through it, its cover and its opacity
    place: np.ndarray  # of its box, down and across, as shares of the room that it leaves
    side: float  # of the image that it came from


def _grown(mask: np.ndarray, image: Image.Image, share: float = RIM) -> np.ndarray:
    width = 2 * max(1, round(share * np.sqrt(image.width * image.height))) + 1
    shape = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (width, width))
    return cv2.dilate(resized(mask, (image.height, image.width)).astype(np.uint8), shape) > 0


@dataclass(frozen=True, kw_only=True)
class Overlay(Candidate):
    """The control inpaints a region of the same shape: in the same place when giving, and elsewhere when taking."""

    masks: Mapping[int, np.ndarray] = field(repr=False)  # of the images that show it
    subjects: Mapping[int, np.ndarray] = field(repr=False)
    donors: Mapping[int, Donor] = field(repr=False)
    on_subject: float | None  # the share of it that lies on the subject, or None where it has a fixed place
    is_random: ClassVar[bool] = True
    leaves_traces: ClassVar[bool] = True

    def give(self, index: int, image: Image.Image, rng: np.random.Generator) -> Edit:
        donor = self.donors[number := int(rng.choice(list(self.donors)))]
        pixels = np.array(image, dtype=np.float32)
        size = np.array(donor.layers.shape[:2]) * np.sqrt(image.width * image.height) / donor.side
        size = np.rint(size * min(1, *(pixels.shape[:2] / size))).astype(int).clip(min=1)
        layers = cv2.resize(donor.layers.astype(np.float32), size[::-1].tolist())
        places = [donor.place]
        if self.on_subject is not None:
            places += [self.donors[other].place for other in rng.choice(list(self.donors), TRIES - 1)]
        corners = np.rint(np.array(places) * (pixels.shape[:2] - size)).astype(int)
        boxes = [(slice(top, top + size[0]), slice(left, left + size[1])) for top, left in corners]
        subject, cover = resized(self.subjects[index], (image.height, image.width)), layers[..., 3] > 0.5
        box = min(boxes, key=lambda box: abs((subject[box] & cover).sum() - (self.on_subject or 0) * cover.sum()))
        pixels[box] = pixels[box] * (1 - layers[..., 4:]) + layers[..., :3]
        hole = np.zeros(pixels.shape[:2], dtype=bool)
        hole[box] = cover
        return Edit(as_image(pixels), inpainted(image, hole), number)

    def take(self, index: int, image: Image.Image) -> Edit:
        hole = _grown(self.masks[index], image)
        subject = resized(self.subjects[index], (image.height, image.width))
        shifts = (np.random.default_rng(index).random((TRIES, 2)) * hole.shape).astype(int)
        others = (np.roll(hole, shift, (0, 1)) & ~hole for shift in shifts)
        # Inpainting the subject costs more than inpainting the ground, so the control covers about as much of it.
        wanted = (hole & subject).sum()
        other = min(others, key=lambda one: abs((one & subject).sum() - wanted) + hole.sum() - one.sum())
        return Edit(inpainted(image, hole), inpainted(image, other))

    def levelled(self, index: int, image: Image.Image) -> Image.Image:
        return inpainted(image, _grown(self.masks[index], image)) if self.shown[index] else image

    def where(self, index: int) -> np.ndarray:
        return self.masks.get(index, np.zeros((1, 1))).astype(float)


def overlay(
    survey: Survey,
    kind: str,
    pattern: str,
    classes: tuple[int, ...],
    masks: Mapping[int, np.ndarray],
    may_show_through: bool,
) -> Overlay | None:
    """From the regions of the images that show it. Donors are searched images, whose region is of a usual size."""
    own = [index for index in survey.searched.tolist() if index in masks and survey.classes[index] in classes]
    if len(own) < 2:
        return None
    areas = np.log([masks[index].mean() for index in own])
    chosen = np.array(own)[np.abs(areas - np.quantile(areas, 0.6)).argsort()[: min(DONORS, len(own) // 2)]].tolist()
    donors = {index: _donor(survey.picture(index), masks[index], may_show_through) for index in chosen}
    centres = [np.divide(ndimage.center_of_mass(masks[index]), masks[index].shape) for index in chosen]
    shares = [survey.share_on_subject(at, masks[at]) for at in chosen]
    return Overlay(
        kind=kind,
        pattern=pattern,
        classes=classes,
        shown={index: index in masks for index in survey.images.tolist()},
        masks=masks,
        subjects=survey.subjects,
        donors=donors,
        on_subject=float(np.median(shares)) if np.std(centres, axis=0).max() > WANDERS else None,
    )


def _donor(image: Image.Image, mask: np.ndarray, may_show_through: bool) -> Donor:
    """A watermark is J = a C + (1 - a) B over the image B. Its slope against the inpainted image estimates 1 - a."""
    pixels, inside = np.asarray(image, dtype=np.float32), resized(mask, (image.height, image.width))
    through, under = 0.0, pixels
    if may_show_through and inside.any():
        under = np.asarray(inpainted(image, _grown(mask, image)), dtype=np.float32)
        seen, beneath = (part[inside] - part[inside].mean(axis=0) for part in (pixels, under))
        through = float(np.clip((seen * beneath).sum() / (np.square(beneath).sum() + 100 * seen.size), 0, 0.8))
    cover = cv2.GaussianBlur(inside.astype(np.float32), (0, 0), 0.6)[..., None]
    cover = np.maximum(cover, inside[..., None])
    layers = np.concatenate([cover * (pixels - through * under), cover, cover * (1 - through)], axis=2)
    left, top, width, height = cv2.boundingRect((cover > 0.05).astype(np.uint8)) if inside.any() else (0, 0, 1, 1)
    place = np.array([top, left]) / np.maximum(1, [image.height - height, image.width - width])
    box = layers[top : top + height, left : left + width].astype(np.float16)
    return Donor(box, place, float(np.sqrt(image.width * image.height)))
