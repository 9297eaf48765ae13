"""Each class has its own surroundings.

The same object is pasted on a background of another class and, as the control, on one of its own. What pasting does to
an image then cancels.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import ClassVar

import numpy as np
from PIL import Image

from compogen.auditing.shortcuts.interface import Candidate, Edit, NotTested, Pictures
from compogen.auditing.shortcuts.survey import Survey
from compogen.compositing.scenes import Compositor, Recipe, is_usable
from compogen.data.store.annotations import resized
from compogen.runs.classifier_record import OWN_GROUNDS
from compogen.runs.segmentation_config import CompositingConfig

SCENES = "The images show scenes or textures, where the background is the class. A model is right to read it."
ALIKE = "The backgrounds are too alike for a swap to show anything. Give other photographs with --backgrounds."
TOO_FEW = "Fewer than two classes have images in which an object was told from a background."
LEAST_SPREAD = 12  # grey levels between the usual colours of the backgrounds
DOUBTED = 0.5  # an object with less confidence is not cut out


@dataclass(frozen=True, kw_only=True)
class Background(Candidate):
    """It is `shown` in the images whose object can be moved."""

    subjects: Mapping[int, np.ndarray] = field(repr=False)
    hosts: Mapping[int, np.ndarray] = field(repr=False)  # the images of each class that give backgrounds
    config: CompositingConfig
    photographs: Sequence[Path] = field(default=(), repr=False)  # the user's, in the place of other classes' images

    is_random: ClassVar[bool] = True
    is_pasted: ClassVar[bool] = True

    def compositor(self, pictures: Pictures) -> Compositor:
        return Compositor(pictures, self.subjects.__getitem__, self.config, self.photographs)

    def widened(self, masks: Mapping[int, np.ndarray]) -> "Background":
        """With those masks, wherever they leave both an object and a background."""
        usable = {at: one for at, one in masks.items() if is_usable(one, self.config)}
        return replace(self, subjects={**self.subjects, **usable})

    def edit(self, index: int, label: int, pictures: Pictures, rng: np.random.Generator) -> Edit | None:
        own = self.hosts.get(label, np.zeros(0, dtype=int))
        if not self.shown[index] or not len(own := own[own != index]):
            return None
        render = self.compositor(pictures)
        control = render(Recipe("swapped", index, int(rng.choice(own)))).image
        if self.photographs:
            scene = Recipe("elsewhere", index, int(rng.integers(len(self.photographs))), int(rng.integers(2**32)))
            return Edit(render(scene).image, control, -2 - scene.background)
        other = int(rng.choice(self.hosts[rng.choice([kind for kind in self.hosts if kind != label])]))
        return Edit(render(Recipe("swapped", index, other)).image, control, other)

    def levelled(self, index: int, image: Image.Image) -> Image.Image:
        return image

    def where(self, index: int) -> np.ndarray:
        return np.asarray(self.shown[index] * (1.0 - self.subjects[index]))


def widened(mended: Sequence[Candidate], masks: Mapping[int, np.ndarray]) -> list[Candidate]:
    """Without its pole a vaulter is a diver, so here each object is moved with all of its foreground."""
    return [one.widened(masks) if isinstance(one, Background) else one for one in mended]


def _spread(survey: Survey, hosts: np.ndarray) -> float:
    def usual_colour(index: int) -> np.ndarray:
        ground = np.asarray(survey.picture(index).resize((32, 32)))[~resized(survey.subjects[index], (32, 32))]
        return np.asarray(np.median(ground, axis=0) if len(ground) else np.zeros(3))

    colours = np.array([usual_colour(index) for index in hosts.tolist()])
    return float(np.quantile(np.abs(colours - np.median(colours, axis=0)).max(axis=1), 0.8))


def movable(survey: Survey, photographs: Sequence[Path] = ()) -> Background:
    config = survey.cutter.config
    usable = Compositor(survey.picture, survey.subjects.__getitem__, config.compositing).usable(survey.images)
    if not survey.cutter.is_told:
        usable = usable[np.array([survey.parts[at].confidences.max(initial=0) for at in usable.tolist()]) > DOUBTED]
    hosts = np.intersect1d(usable, survey.searched)
    return Background(
        kind="background",
        pattern="backgrounds unlike those that you gave" if photographs else OWN_GROUNDS,
        shown=dict(zip(survey.images.tolist(), np.isin(survey.images, usable).tolist(), strict=True)),
        subjects=survey.subjects,
        hosts={kind: hosts[survey.classes[hosts] == kind] for kind in np.unique(survey.classes[hosts]).tolist()},
        config=config.compositing,
        photographs=photographs,
    )


def find(survey: Survey) -> list[Candidate] | NotTested:
    if survey.shows_scenes:
        return NotTested(SCENES)
    if len((own := movable(survey)).hosts) < 2:
        return NotTested(TOO_FEW)
    found: list[Candidate] = [own] * (_spread(survey, np.concatenate([*own.hosts.values()])) > LEAST_SPREAD)
    found += [movable(survey, survey.backgrounds)] if survey.backgrounds else []
    return found or NotTested(ALIKE)
