"""The world model for real video, as the pipeline fits it and as `compogen.load` returns it."""

import zlib
from bisect import bisect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, groupby
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional

from compogen.data.io.images import pad_to_fit
from compogen.data.io.pictures import reduced
from compogen.data.store.annotations import Size
from compogen.data.store.dataset import Dataset
from compogen.data.video.streams import Video
from compogen.families.tracked_dynamics.dynamics import (
    FEWEST_FRAMES,
    PRESET,
    SlotDynamics,
    TrackedConfig,
    contrastive_network,
    examples,
    fit_both,
)
from compogen.interfaces.forecasts import Detections, Forecast, OnMask, Track, TrackTable
from compogen.interfaces.model import Fields, Method, Request
from compogen.interfaces.real_videos import CONTRASTIVE, Followed, RealVideoModel, rolled_out, stretches
from compogen.runs.folder import DataRecord, Stage, Stages
from compogen.runs.segmentation_config import PHOTO_SLOTS, SegmentationConfig
from compogen.runs.settings import override
from compogen.segmentation.encoder import SceneEncoder, resolved
from compogen.segmentation.replay.segmenter import PREFIX, ReplaySegmenter
from compogen.segmentation.replay.training import Photos
from compogen.support.cache import Tensors, cache_folder, cache_key, cached
from compogen.support.errors import CompogenError
from compogen.support.memory import require_memory
from compogen.support.processes import by_first
from compogen.support.progress import progress
from compogen.support.threads import in_threads
from compogen.tracking.adapting import adapt_to_tracks
from compogen.tracking.config import FINE
from compogen.tracking.tracker import TrackedFrame, follow
from compogen.training.frames import episode_lengths
from compogen.training.state import Checkpoint, seeded, under

FRAMES_AT_ONCE = 256
ADAPTING = "adapting.safetensors"  # a checkpoint


class TrackedModel(RealVideoModel):
    """Follows the objects of real video, and predicts where they go.

    Example:
        >>> forecast = compogen.load("runs/street").predict("street.mp4")
        >>> {track.number: track.centres[-1] for track in forecast.rollout}
    """

    kind, Config, presets = "tracked", TrackedConfig, {PRESET: FINE | {"slots": PHOTO_SLOTS}}
    config: TrackedConfig

    def __init__(self, config: TrackedConfig, data: DataRecord, device: torch.device) -> None:
        super().__init__(config, data, device)
        self._encoder = SceneEncoder.headless(_seeing(config), device)
        with seeded(config.seed):
            self.dynamics = SlotDynamics(config.context, config.horizon, config.dynamics)
            self.network = contrastive_network(self._encoder.backbone.width, config.contrastive)
        self._both = nn.ModuleDict({"dynamics": self.dynamics, CONTRASTIVE: self.network}).to(device).eval()

    # From a request to a config.

    @classmethod
    def default_preset(cls, dataset: Dataset) -> str | None:
        """Actions and a user's own pairs are left to the models that use them."""
        is_plain = dataset.photos is not None and dataset.actions is None and dataset.pairs is None
        return PRESET if is_plain and _longest(dataset) >= FEWEST_FRAMES else None

    @classmethod
    def configure(cls, request: Request) -> TrackedConfig:
        dataset, defaults = request.dataset, cls.preset_config(request.preset)
        horizon = dataset.manifest["properties"].get("horizon", defaults.horizon)
        held_out = np.diff(dataset.offsets)[np.concatenate([dataset.splits[name] for name in ("id", "ood")])]
        longest = min(_longest(dataset), int(held_out.max(initial=0)) or _longest(dataset))
        fitted = {
            "seed": request.seed,
            "horizon": max(1, min(horizon, longest - 2)),
            "contrastive.context": max(1, min(defaults.contrastive.context, _longest(dataset) - 1)),
        }
        length = {} if request.steps is None else {"training.steps": request.steps}
        config = override(defaults, fitted | request.settings | length)
        return override(config, _seeing(config).model_dump(include={"backbone", "segmenter"}))

    @classmethod
    def complete(cls, config: Any, request: Request) -> TrackedConfig:
        lengths = [len(clip) for clip in stretches(request.dataset, "train", config.train_frames)]
        longest = max(lengths)
        if longest < (needed := max(config.horizon + 2, config.contrastive.context + 1)):
            raise CompogenError(
                f"Training needs a clip of {needed} frames, and the longest that it would get from "
                f"{request.dataset.path} has {longest}. Use longer videos, lower --horizon or --contrastive.context, "
                "or raise --train-frames."
            )
        backbone = SceneEncoder.of(_seeing(config), torch.device("cpu")).backbone  # fails before a run is bound to it
        held = 2 * 2 * sum(lengths) * backbone.width * config.contrastive.grid**2  # in half precision, and a copy
        require_memory("Holding the features", held, "Lower --train-frames or --contrastive.grid.")
        return config

    # What it offers.

    @classmethod
    def methods(cls, config: Any) -> list[Method]:
        return [Method(PRESET), Method(CONTRASTIVE)]

    def fields(self, method: Method | None) -> Fields:
        return super().fields(method) | {"backbone": self.config.backbone, "segmenter": self._encoder.config.segmenter}

    # Learning.

    def remember_pictures(self) -> None:
        self._encoder = self._encoder.remembering()

    def fit(self, stage: Stage, dataset: Dataset, folder: Stages, checkpoint: Checkpoint) -> None:
        frames = stretches(dataset, "train", self.config.train_frames)
        if (used := sum(map(len, frames))) < (offered := episode_lengths(dataset, "train").sum()):
            self.notes.append(f"Training used {used:,} of the {offered:,} frames in train. --train-frames sets that.")
        if dataset.actions is not None:
            self.notes.append("This model does not use the data's actions.")
        self._encoder.require_room(dataset, min(len(dataset.frames), used + 2 * self.config.test_frames))
        frames = [clip for clip in frames if len(clip) > self.network.context]
        self._encoder = self._encoder.with_head()
        head, note = by_first(self._adapted, dataset, frames, Checkpoint(folder.path / ADAPTING))
        self._encoder = self._encoder.with_head(head)
        self.notes += [note] * bool(note)
        clips = [clip.tracks for clip in by_first(self.follow, dataset, frames)]
        features = self.features(map(dataset.picture, chain(*frames)))
        fit_both(self._both, clips, features, self.config, checkpoint)
        by_first((folder.path / ADAPTING).unlink, True)

    def _adapted(self, dataset: Dataset, clips: list[range], checkpoint: Checkpoint) -> tuple[Tensors, str]:
        config = self.config.adaptation
        if not config.images or not isinstance(self._encoder.segmenter, ReplaySegmenter):
            return {}, ""
        every = [(clip, at) for clip in self.follow(dataset, clips) for at in range(len(clip.frames))]
        chosen = [every[at] for at in np.unique(np.linspace(0, len(every) - 1, config.images).astype(int))]
        frames = Photos(lambda at: dataset.picture(chosen[at][0].frames[chosen[at][1]]), len(chosen))
        tracks = ((clip.masks[at], clip.confidences_in(at)) for clip, at in chosen)
        return adapt_to_tracks(self._encoder, frames, tracks, config, self.config.seed, checkpoint)

    def state(self) -> dict[str, Tensor]:
        weights = {f"model/{name}": weight for name, weight in self._both.state_dict().items()}
        return weights | self._encoder.state() | {"backbone": self._encoder.backbone.base.digest.cpu()}

    def restore(self, state: Mapping[str, Tensor]) -> None:
        self._encoder.backbone.weights.require(state["backbone"])
        self._encoder = self._encoder.with_head(state if under(PREFIX, state) else None)  # format 2 stored none
        self._both.load_state_dict(under("model/", state))

    # What the scorer asks.

    def follow(self, dataset: Dataset, clips: Sequence[range]) -> list[Followed]:
        encoder, settings = self._encoder, self._encoder.config.model_dump_json(exclude={"backbone"})
        found_by = encoder.backbone.fingerprint, encoder.segmenter.fingerprint, settings
        source = self.config.tracker, self.config.slots, *found_by, dataset.manifest["content_hash"]
        with progress("tracking", sum(map(len, clips))) as advance:

            def track(frames: range) -> Tensors:
                return self._packed(self._follow(lambda: map(dataset.picture, frames), advance))

            folder = None if encoder.segmenter.fingerprint is None else encoder.cache and cache_folder() / "tracks"
            return [
                _unpacked(frames, cached(folder, cache_key(*source, frames), partial(track, frames)))
                for frames in clips
            ]

    def _follow(
        self, pictures: Callable[[], Iterable[Image.Image]], advance: Callable[[int], None] = lambda _: None
    ) -> Iterator[TrackedFrame]:
        return follow(pictures(), pictures(), self._encoder, self.config.slots, advance, self.config.tracker)

    def _patches(self, frame: TrackedFrame) -> Tensor:
        return self._encoder.patches(reduced(frame.picture)).features if frame.patches is None else frame.patches

    def _packed(self, tracked: Iterable[TrackedFrame]) -> Tensors:
        return _packed(in_threads(lambda frame: replace(frame, patches=self._patches(frame)), tracked))

    def unlinked(self, picture: Image.Image) -> np.ndarray:
        return self._encoder(picture, True, close_up=False).mask((picture.height, picture.width))

    @torch.no_grad()
    def ahead(self, tracks: TrackTable) -> np.ndarray:
        seen = torch.from_numpy(examples([tracks], self.config.context, 0))
        predicted = torch.cat([self.dynamics(part.to(self.device)) for part in seen.split(FRAMES_AT_ONCE)])
        return tracks.origin + tracks.side * predicted.cpu().numpy()[tracks.places]

    def features(self, pictures: Iterable[Image.Image]) -> Iterator[Tensor]:
        return in_threads(lambda picture: self._pooled(self._encoder.patches(reduced(picture)).features), pictures)

    def _pooled(self, patches: Tensor) -> Tensor:
        return functional.adaptive_avg_pool2d(patches.float().permute(2, 0, 1), self.config.contrastive.grid)

    # Answering.

    def encode(self, pictures: Sequence[Image.Image]) -> Tensor:
        """Slots [frame, slot, 4 + dim] of one clip: each object's box, and its mean features."""
        clip = _unpacked(range(len(pictures)), self._packed(self._follow(lambda: pictures)))
        return torch.from_numpy(np.stack([_slots_in(clip, at, self.config.slots) for at in clip.frames]))

    def codes(self, dataset: Dataset, frames: np.ndarray) -> Tensor:
        order = np.argsort(frames)
        slots = np.concatenate([batch["slots"] for batch in self.arrays(dataset, frames[order], False)])
        return torch.from_numpy(slots[np.argsort(order)])

    def arrays(self, dataset: Dataset, frames: np.ndarray, search: bool) -> Iterator[dict[str, np.ndarray]]:
        """A frame's slots depend on its whole episode, which is therefore tracked once, and cached."""
        if search:
            self.use_search()
        self.remember_pictures()
        for episode, wanted in groupby(frames.tolist(), lambda frame: bisect(dataset.offsets, frame) - 1):
            (clip,) = self.follow(dataset, [range(*dataset.offsets[episode : episode + 2].tolist())])
            for at in map(clip.frames.index, wanted):
                mask = pad_to_fit(Image.fromarray(clip.masks[at]), dataset.resolution, Image.Resampling.NEAREST, 0)
                yield {"slots": _slots_in(clip, at, self.config.slots)[None], "masks": np.asarray(mask)[None]}

    @torch.no_grad()
    def forecast(self, video: Video, actions: ArrayLike | None, on_mask: OnMask | None) -> Forecast:
        if actions is not None:
            raise CompogenError("This model was trained without actions. Leave them out.")
        found, codes = [], []
        with progress("tracking", video.length) as advance:
            tracked = self._follow(lambda: (one.picture for one in video), advance)
            for frame, moment in zip(tracked, video, strict=True):
                found.append(_detections(frame))
                codes.append(self.network.encoder(self._pooled(self._patches(frame))[None].to(self.device)))
                if on_mask:
                    on_mask(moment, frame.labels, frame.numbers, frame.confidences)

        latest, latents = TrackTable.of(video.size, found[-self.config.context :]), torch.cat(codes)
        boxes = self.ahead(latest)[latest.rows(latest.length - 1)]
        rollout = TrackTable.of(video.size, [found[-1]._replace(boxes=step) for step in boxes.swapaxes(0, 1)])
        no_actions = latents.new_empty(1, len(latents) - 1 + self.config.horizon, 0)
        return Forecast(
            Track.each_of(TrackTable.of(video.size, found)),
            Track.each_of(rollout, first_frame=len(found)),
            latents.cpu().numpy(),
            self.network.rollout(latents[None], no_actions)[0].cpu().numpy(),
            partial(rolled_out, frame.picture, frame.labels, boxes),
        )


def _seeing(config: TrackedConfig) -> SegmentationConfig:
    named = config.model_dump(include={"backbone", "segmenter", "patches"})
    return resolved(SegmentationConfig(**named, slots=max(PHOTO_SLOTS, config.slots)))


def _longest(dataset: Dataset) -> int:
    return int(episode_lengths(dataset, "train").max(initial=0))


# What the tracker found in a clip is kept in little room, as tensors that can be cached.
COLUMNS = "frames", *Detections._fields


class _PackedMasks(Sequence[np.ndarray]):
    def __init__(self, content: np.ndarray, lengths: np.ndarray, size: Size) -> None:
        self._parts, self._size = np.split(content, lengths.cumsum()[:-1]), size

    def __len__(self) -> int:
        return len(self._parts)

    def __getitem__(self, frame: Any) -> Any:
        return np.frombuffer(zlib.decompress(self._parts[frame]), np.uint8).reshape(self._size)


def _detections(frame: TrackedFrame) -> Detections:
    return Detections.of(frame.labels)._replace(numbers=np.array([*frame.numbers.values()], np.int64))


def _looks(frame: TrackedFrame) -> np.ndarray:
    """[track, dim]: the mean of the backbone's features under each mask."""
    assert frame.patches is not None
    features = frame.patches.float().numpy()
    means = np.zeros((len(frame.numbers), features.shape[2]), np.float16)
    for mean, slot in zip(means, frame.numbers, strict=True):
        mask = Image.fromarray(frame.labels == slot).convert("F")
        cover = np.array(mask.resize(features.shape[1::-1], Image.Resampling.BOX))
        mean[:] = np.tensordot(cover / cover.sum(), features, 2)
    return means


def _packed(tracked: Iterable[TrackedFrame]) -> Tensors:
    found, looks, masks, confidences = [], [], [], list[float]()
    for frame in tracked:
        found.append(_detections(frame))
        confidences += frame.confidences.values()
        looks.append(_looks(frame))
        masks.append(zlib.compress(frame.labels.astype(np.uint8).tobytes(), 1))
    tracks = TrackTable.of(frame.labels.shape, found)
    arrays = {name: getattr(tracks, name) for name in ("size", *COLUMNS)} | {
        "confidences": np.array(confidences, np.float32),
        "looks": np.concatenate(looks),
        "masks": np.frombuffer(b"".join(masks), np.uint8),
        "mask_lengths": [len(mask) for mask in masks],
    }
    return {name: torch.from_numpy(np.array(values)) for name, values in arrays.items()}


def _unpacked(frames: range, tensors: Tensors) -> Followed:
    arrays = {name: part.numpy() for name, part in tensors.items()}
    height, width = arrays["size"].tolist()
    tracks = TrackTable((height, width), len(frames), *(arrays[name] for name in COLUMNS))
    masks = _PackedMasks(arrays["masks"], arrays["mask_lengths"], tracks.size)
    return Followed(frames, tracks, masks, arrays["looks"], arrays["confidences"])


def _slots_in(clip: Followed, frame: int, count: int) -> np.ndarray:
    """[slot, 4 + dim]: each object's box and mean features. The background's slot and free ones hold zeros."""
    rows, slots = clip.tracks.rows(frame), np.zeros((count, 4 + clip.looks.shape[1]), np.float32)
    slots[clip.tracks.slots[rows]] = np.hstack([clip.tracks.boxes[rows], clip.looks[rows]])
    return slots
