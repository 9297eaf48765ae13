"""A photo model, as the pipeline fits it and as `compogen.load` returns it."""

from collections.abc import Iterable, Iterator, Mapping
from functools import partial

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from compogen.compositing.cutouts import CutOut
from compogen.compositing.pasting import compose
from compogen.compositing.scenes import Compositor, Recipe
from compogen.data.io.overlays import SHOWN_SIDE, at_side
from compogen.data.io.pictures import Picture, as_image, as_images, reduced
from compogen.data.store.dataset import Dataset
from compogen.families.photo import fitting
from compogen.families.photo.baselines import baselines
from compogen.families.photo.config import PhotoConfig
from compogen.families.photo.readout import Novelty, Readout, named
from compogen.interfaces.model import Fields, Method, Prediction, Request
from compogen.interfaces.pictures import Baseline, Examples, PictureModel
from compogen.runs.folder import DataRecord, Stage, Stages
from compogen.runs.segmentation_config import PHOTO_SLOTS, CompositingConfig
from compogen.runs.settings import override
from compogen.segmentation.encoder import SceneEncoder, resolved
from compogen.segmentation.regions import Decomposition
from compogen.segmentation.replay.adapting import adapt
from compogen.segmentation.replay.training import Photos
from compogen.support.errors import CompogenError, counted
from compogen.support.processes import by_first
from compogen.training.state import Checkpoint, under

FEWEST_PICTURES = 4
READOUTS = {False: "readout/encoder/", True: "readout/search/"}


class PhotoModel(PictureModel):
    """Finds and names the objects in photographs of any size and shape.

    A picture is a path, a PIL image, or an array or tensor [H, W, 3] or [3, H, W], of uint8 or of floats from 0 to 1.

    Example:
        >>> model = compogen.load("runs/pets")
        >>> (found,) = model.predict("cat.jpg")
        >>> model.draw("cat.jpg").save("cat-objects.jpg")
        >>> model.transplant("cat.jpg", "beach.jpg").save("cat-on-beach.jpg")
    """

    kind, Config, presets = "photo", PhotoConfig, {"photo": {"segmenter": "auto", "slots": PHOTO_SLOTS}}
    config: PhotoConfig
    _learned: fitting.Learned

    def __init__(self, config: PhotoConfig, data: DataRecord, device: torch.device) -> None:
        super().__init__(config, data, device)
        self._encoder, self._classes = SceneEncoder.headless(config, device), data.objects

    def predict(self, images: Picture | Iterable[Picture], search: bool = True) -> list[Prediction]:
        """What each image shows, and where.

        Args:
            images: One picture or several, or a folder.
            search: Fit the masks to the picture, and encode its subject alone too.

        Returns:
            For each: its `objects`, with a `name`, `confidence` and `slot`; its `mask` [H, W] of slot numbers; its
                `latent` [slot, dim]; its `surprise`; and `unexplained`, which is true if it is unlike training.
        """
        return list(self.predictions(as_images(images), search))

    def encode(self, images: Picture | Iterable[Picture], search: bool = False) -> Tensor:
        """Slots [image, slot, dim]. Slot 0 is the background, and one that an image does not need is all zeros."""
        return torch.stack([*self._encoder.map(lambda one: self._slots(self._encoder(one, search)), as_images(images))])

    def draw(self, image: Picture, search: bool = True) -> Image.Image:
        """The image, at up to 1,024 px, with its objects outlined and its classes written on it."""
        picture = reduced(as_image(image))
        return self._predict(search, picture)._drawn_on(picture)

    def transplant(self, image: Picture, into: Picture, slot: int | None = None) -> Image.Image:
        """The image `into`, with the foreground of `image` in the place of its own. `slot` takes one object alone."""
        source, background = reduced(as_image(image)), reduced(as_image(into))
        scene = self._encoder(source, True, close_up=False)
        if slot is not None and slot not in range(1, len(scene.slots)):
            raise CompogenError(f"This image has no object in slot {slot}. `predict` gives its mask of slot numbers.")
        chosen = scene.subject if slot is None else scene.labels == slot
        if not chosen.any():
            raise CompogenError("No object was found in the first image, so there is nothing to move.")
        cuts = CutOut.of(source, chosen.numpy()), CutOut.of(background, self._encoder.subject(background))
        return compose(*cuts, CompositingConfig()).image

    @classmethod
    def default_preset(cls, dataset: Dataset) -> str | None:
        return None if dataset.photos is None else "photo"

    @classmethod
    def configure(cls, request: Request) -> PhotoConfig:
        if (count := len(request.dataset.splits["train"])) < FEWEST_PICTURES:
            raise CompogenError(
                f"{request.dataset.path} has {counted(count, 'image')} in train, and learning needs "
                f"{FEWEST_PICTURES}, and better a few hundred. `compogen segment` finds the objects in any number, "
                "with no training."
            )
        # Its stages are solved in closed form, so the one length that `steps` can set is replay's.
        length = {} if request.steps is None else {"replay.scenes": request.steps}
        config = override(cls.preset_config(request.preset), {"seed": request.seed} | length | request.settings)
        config = resolved(config)
        SceneEncoder.of(config, torch.device("cpu"))  # fails now, before a run folder is bound to those names
        return config

    def remember_pictures(self) -> None:
        self._encoder = self._encoder.remembering()

    def fit(self, stage: Stage, dataset: Dataset, folder: Stages, checkpoint: Checkpoint) -> None:
        train, val = Examples.for_fitting(dataset, self.config.train_images)
        if stage == "train":
            self._encoder = self._encoder.with_head()
            scored = sum(min(self.config.test_images, len(dataset.splits[split])) for split in ("id", "ood"))
            by_first(self._encoder.require_room, dataset, len(train) + len(val) + scored)
            learned = fitting.fit(self._encoder, self.config, train, val)
        else:
            photos = Photos(train.__getitem__, len(train))
            head, adapted = by_first(adapt, self._encoder, photos, self.config.adaptation, self.config.seed, checkpoint)
            self._encoder = self._encoder.with_head(head)
            learned = fitting.fit(self._encoder, self.config, train, val) if head else self._learned
            learned, note = fitting.replay(self._encoder, self.config, learned, train, val)
            self.notes += filter(None, [adapted, note])
        self._adopt(learned)

    def state(self) -> dict[str, Tensor]:
        learned = self._learned
        state = self._encoder.state() | {
            "backbone": self._encoder.backbone.base.digest.cpu(),
            "head": learned.head,
            "steadying": learned.projection,
        }
        parts = {"novelty/": learned.novelty} | {READOUTS[search]: part for search, part in learned.readouts.items()}
        return state | {prefix + name: one for prefix, part in parts.items() for name, one in part._asdict().items()}

    def restore(self, state: Mapping[str, Tensor]) -> None:
        self._encoder.backbone.weights.require(state["backbone"])
        self._encoder = self._encoder.with_head(state)
        readouts = {search: Readout(**under(prefix, state)) for search, prefix in READOUTS.items() if self._classes}
        if any(readout.weights.shape[1] != len(self._classes) for readout in readouts.values()):
            raise ValueError("Its readout has another number of classes.")
        self._adopt(fitting.Learned(state["head"], Novelty(**under("novelty/", state)), state["steadying"], readouts))

    def predictions(self, pictures: Iterable[Image.Image], search: bool) -> Iterator[Prediction]:
        return self._encoder.map(partial(self._predict, search), pictures)

    def fields(self, method: Method | None) -> Fields:
        if method is None:
            return super().fields(method)
        replayed = method.stage != "train"
        used = {"segmenter", "backbone", "slots", *["replay"] * replayed, *["search"] * bool(method.search)}
        labels = ("readout and replay" if replayed else "readout") if self._classes else None
        return super().fields(method) | self.config.model_dump(include=used) | {"labels": labels}

    def baselines(self, train: Examples) -> list[Baseline]:
        return baselines(self._encoder, self.config, train, self._classes)

    def compositor(self, examples: Examples) -> Compositor:
        return fitting.compositor(self._encoder, self.config, examples)

    def replayed(self, examples: Examples) -> list[Recipe]:
        return fitting.replay_recipes(self._encoder, self.config, examples, self.config.replay.scenes)

    def _adopt(self, learned: fitting.Learned) -> None:
        self._learned, self._encoder = learned, self._encoder.with_foreground(learned.head)

    def _slots(self, scene: Decomposition) -> Tensor:
        slots = functional.normalize(scene.slots) @ self._learned.projection[fitting.SUBJECT_VIEW]
        return functional.pad(slots, (0, 0, 0, self.config.slots - len(slots)))

    def _predict(self, search: bool, picture: Image.Image) -> Prediction:
        scene, learned, objects = self._encoder(picture, search), self._learned, []
        if learned.readouts and not self._encoder.is_blank(picture):
            shares = np.bincount(scene.labels[scene.subject].numpy(), minlength=2)[1:]
            slot = 1 + int(shares.argmax()) if shares.any() else 0
            objects = named(
                learned.readouts[search], fitting.code(scene.views, learned.projection), self._classes, slot
            )
        surprise = learned.novelty(scene.views[0])
        mask = scene.mask((picture.height, picture.width))
        flagged, slots = surprise > float(learned.novelty.limit), self._slots(scene).numpy()
        return Prediction(objects, None, surprise, flagged, slots, mask, at_side(picture, SHOWN_SIDE))
