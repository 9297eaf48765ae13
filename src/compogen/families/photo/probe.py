"""A probe: a readout on any frozen image model, with our replay."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from compogen.backbones.pretrained import Embedder, require_normalisation
from compogen.compositing.scenes import Compositor, Recipe
from compogen.data.io.overlays import SHOWN_SIDE, at_side
from compogen.data.io.pictures import Picture, as_images
from compogen.data.store.dataset import Dataset
from compogen.families.photo import fitting
from compogen.families.photo.config import ProbeConfig
from compogen.families.photo.readout import Novelty, Readout, named
from compogen.interfaces.model import Fields, Method, Prediction, Request
from compogen.interfaces.pictures import Baseline, Examples, PictureModel
from compogen.runs.folder import DataRecord, Stage, Stages
from compogen.runs.settings import override, with_folder_resolved
from compogen.segmentation.encoder import SceneEncoder, each, resolved
from compogen.support.cache import cache_folder
from compogen.support.errors import CompogenError
from compogen.support.processes import by_first
from compogen.support.threads import in_threads
from compogen.training.state import Checkpoint, under


class ProbeModel(PictureModel):
    """Names what a whole picture shows. It has one slot and no masks."""

    kind, Config, presets = "probe", ProbeConfig, {"probe": {"segmenter": "auto"}}
    has_masks = False
    config: ProbeConfig
    _novelty: Novelty
    _readout: Readout
    _projection: Tensor  # [dim, dim], which is the identity before replay

    def __init__(self, config: ProbeConfig, data: DataRecord, device: torch.device) -> None:
        super().__init__(config, data, device)
        self._embedder = Embedder(config.base, device)
        self._cache: Path | None = None
        self._replayed: dict[str, Tensor] = {}  # the `pairs` of examples, and the `head` that found their objects

    def encode(self, images: Picture | Iterable[Picture], search: bool = False) -> Tensor:
        """Codes [image, 1, dim]."""
        return (torch.stack([*in_threads(self._embed, as_images(images))]) @ self._projection)[:, None]

    @classmethod
    def configure(cls, request: Request) -> ProbeConfig:
        if request.dataset.labels is None:
            raise CompogenError(f"A probe learns classes, and {request.dataset.path} has none. Use the preset photo.")
        length = {} if request.steps is None else {"replay.scenes": request.steps}
        config = override(cls.preset_config(request.preset), {"seed": request.seed} | length | request.settings)
        config = resolved(with_folder_resolved(config, "base"))
        Embedder(config.base, torch.device("cpu"))  # fails now, before a run folder is bound to that name
        require_normalisation(config.base)
        return config

    @classmethod
    def methods(cls, config: ProbeConfig) -> list[Method]:
        return [Method("encoder"), Method("replay", "replay")]

    def fields(self, method: Method | None) -> Fields:
        if method is None:
            return super().fields(method)
        is_replayed = method.stage != "train"
        used = self.config.model_dump(include={"base", *["segmenter", "backbone", "replay"] * is_replayed})
        return super().fields(method) | used | {"labels": "readout and replay" if is_replayed else "readout"}

    def remember_pictures(self) -> None:
        self._cache = cache_folder() / "photographs"

    def fit(self, stage: Stage, dataset: Dataset, folder: Stages, checkpoint: Checkpoint) -> None:
        config, (train, val) = self.config, Examples.for_fitting(dataset, self.config.train_images)
        assert train.classes is not None
        codes, sources = self._embed_all("features", train, len(train)), []
        if stage == "train":
            held_out = self._embed_all("features of val", val, len(val)) if len(val) else codes[:0]
            self._novelty = Novelty.fit(codes, held_out, config.flagged, config.readout)
            self._projection = torch.eye(codes.shape[1])
        else:
            recipes = self._draw_recipes(dataset, train)
            sources, render = [one.source for one in recipes], self.compositor(train)
            note = f"Replay put {len(sources):,} objects on other backgrounds."
            if render and sources:
                moved = self._embed_all("replay", (render(one).image for one in recipes), len(sources))
                both, strength = torch.cat([codes, moved]), config.replay.strength
                projection = fitting.invariance_projection(codes[sources, None], moved[:, None], strength)[0]
                finder = self._finder().with_foreground(self._replayed["head"])
                if harm := fitting.pasting_harm(finder, config, train, codes, both @ projection, sources):
                    note, sources = harm, []
                else:
                    self._projection, codes = projection, both
            self.notes.append(note)
        self._readout = Readout.fit(codes @ self._projection, torch.from_numpy(train.classes), config.readout, sources)

    def state(self) -> dict[str, Tensor]:
        parts = {"novelty/": self._novelty._asdict(), "readout/": self._readout._asdict(), "replay/": self._replayed}
        state = {prefix + name: one for prefix, part in parts.items() for name, one in part.items()}
        return state | {"base": self._embedder.digest, "steadying": self._projection}

    def restore(self, state: Mapping[str, Tensor]) -> None:
        self._embedder.weights.require(state["base"])
        self._novelty, self._readout = Novelty(**under("novelty/", state)), Readout(**under("readout/", state))
        self._projection, self._replayed = state["steadying"], under("replay/", state)

    def predictions(self, pictures: Iterable[Image.Image], search: bool) -> Iterator[Prediction]:
        return in_threads(self._predict, pictures)

    def baselines(self, train: Examples) -> list[Baseline]:
        """Before replay it is itself the strong baseline, `whole-image`."""
        return []

    def compositor(self, examples: Examples) -> Compositor | None:
        if "head" not in self._replayed:
            return None
        return fitting.compositor(self._finder().with_foreground(self._replayed["head"]), self.config, examples)

    def replayed(self, examples: Examples) -> list[Recipe]:
        return [Recipe("varied", *row) for row in self._replayed["pairs"].tolist()]

    def _finder(self) -> SceneEncoder:
        finder = SceneEncoder.of(self.config, self.device)
        return finder.remembering() if self._cache else finder

    def _draw_recipes(self, dataset: Dataset, train: Examples) -> list[Recipe]:
        finder, (few, _) = self._finder(), Examples.for_fitting(dataset, self.config.foreground.examples)
        by_first(finder.require_room, dataset, len(train))
        head = finder.learn_foreground(few, len(few))
        recipes = fitting.replay_recipes(finder.with_foreground(head), self.config, train, self.config.replay.scenes)
        self._replayed = {"head": head, "pairs": torch.tensor([one[1:] for one in recipes], dtype=torch.int64)}
        return recipes

    def _embed(self, picture: Image.Image) -> Tensor:
        return functional.normalize(self._embedder(picture, self._cache), dim=0)

    def _embed_all(self, title: str, pictures: Iterable[Image.Image], count: int) -> Tensor:
        return torch.stack([*each(title, self._embed, pictures, count)])

    def _predict(self, picture: Image.Image) -> Prediction:
        embedding = self._embed(picture)
        code, surprise = embedding @ self._projection, self._novelty(embedding)
        objects, flagged = named(self._readout, code, self.data.objects, 0), surprise > float(self._novelty.limit)
        return Prediction(objects, None, surprise, flagged, code[None].numpy(), None, at_side(picture, SHOWN_SIDE))
