"""What the pipeline asks of a family that sees each picture at its own size."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, Self

import numpy as np
from PIL import Image

from compogen.compositing.scenes import Compositor, Recipe
from compogen.data.io.images import pad_to_fit
from compogen.data.io.pictures import Picture, as_images
from compogen.data.store.dataset import MOST_VALIDATED, Dataset, sample
from compogen.interfaces.model import Fields, Model, Prediction

Infer = Callable[[Iterable[Image.Image]], Iterator[Prediction]]


class Examples:
    """Some of a dataset's pictures and their classes. Masks, backgrounds and other splits are out of its reach."""

    def __init__(self, dataset: Dataset, indices: np.ndarray) -> None:
        self._picture, self._indices = dataset.picture, indices
        self.classes: np.ndarray | None = None  # bool [picture, class]
        if (labels := dataset.labels) is not None:
            self.classes = (labels.objects[indices][..., None] == np.arange(len(labels.object_names))).any(axis=1)

    @classmethod
    def for_fitting(cls, dataset: Dataset, most: int) -> tuple[Self, Self]:
        """Those of `train`, and of `val`."""
        train, val = sample(dataset.splits["train"], most), sample(dataset.splits["val"], MOST_VALIDATED)
        return cls(dataset, train), cls(dataset, val)

    def __len__(self) -> int:
        return len(self._indices)

    def __getitem__(self, place: int) -> Image.Image:
        return self._picture(int(self._indices[place]))

    def __iter__(self) -> Iterator[Image.Image]:
        return (self[place] for place in range(len(self)))


class Baseline(NamedTuple):
    """A simpler method on the family's own features. Of several that find masks under one name, `val` chooses."""

    name: str
    infer: Infer
    finds_masks: bool  # or else it names classes
    fields: Fields


class PictureModel(Model):
    """Its config has `slots`, and the caps `train_images` and `test_images`. A mask has its picture's size."""

    config: Any
    sees = "photos"

    def predict(self, images: Picture | Iterable[Picture], search: bool = True) -> list[Prediction]:
        """As `PhotoModel.predict`. A model that has no search ignores `search`."""
        return list(self.predictions(as_images(images), search))

    @abstractmethod
    def baselines(self, train: Examples) -> list[Baseline]: ...

    def compositor(self, examples: Examples) -> Compositor | None:
        """How its replay cuts and pastes those images, if it has one."""
        return None

    def replayed(self, examples: Examples) -> list[Recipe]:
        """The scenes that its replay makes of those images."""
        return []

    def replayed_scenes(self, examples: Examples, count: int) -> list[tuple[Image.Image, Image.Image, Image.Image]]:
        """For the report: the object's image, the background's, and the scene made of them."""
        if (render := self.compositor(examples)) is None:
            return []
        drawn = self.replayed(examples)
        shown = drawn[:: len(drawn) // count + 1]
        return [(examples[one.source], examples[one.background], render(one).image) for one in shown]

    def arrays(self, dataset: Dataset, frames: np.ndarray, search: bool) -> Iterator[dict[str, np.ndarray]]:
        for found in self.predictions(Examples(dataset, frames), search):
            batch = {"slots": found.latent[None]}
            if found.mask is not None:
                mask = pad_to_fit(Image.fromarray(found.mask), dataset.resolution, Image.Resampling.NEAREST, 0)
                batch["masks"] = np.asarray(mask)[None]
            yield batch
