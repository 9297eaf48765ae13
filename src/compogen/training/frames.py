"""A dataset's frames as the tensors that models take: sets of images, their cached features, and clips."""

import zlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
import torch
from filelock import FileLock
from torch import Tensor
from torch.nn import functional

from compogen.backbones.pretrained import PretrainedBackbone
from compogen.data.store.dataset import Dataset
from compogen.support.cache import cache_folder, require_room
from compogen.support.devices import batch_factor
from compogen.support.files import needing_room, say_if_held
from compogen.support.processes import own_share, share_count
from compogen.support.progress import progress
from compogen.training.batches import Batches, Rows


def frame_tensor(frames: np.ndarray | Tensor, resolution: tuple[int, int], device: torch.device) -> Tensor:
    """Stored frames [..., H, W, C] as floats [..., C, *resolution]. Their memory stays channels-last."""
    stored = frames if isinstance(frames, Tensor) else torch.from_numpy(np.require(frames, requirements=["C", "W"]))
    images = stored.to(device).flatten(0, -4).permute(0, 3, 1, 2).float().div_(255)
    if images.shape[2:] != resolution:
        images = functional.interpolate(images, resolution, mode="bilinear", antialias=True)
    return images.unflatten(0, frames.shape[:-3])


def to_tensor(frames: np.ndarray | Tensor, size: tuple[int, int], device: torch.device) -> Tensor:
    """uint8 [n, H, W, C] to contiguous floats in [0, 1], [n, C, *size]."""
    return frame_tensor(frames, size, device).contiguous()


def to_labels(masks: Tensor, size: tuple[int, int]) -> np.ndarray:
    """A decoder's soft masks [n, slot, h, w] as slot numbers [n, *size]."""
    if masks.shape[2:] != size:
        masks = functional.interpolate(masks, size, mode="bilinear")
    return masks.argmax(dim=1).byte().cpu().numpy()


def to_frames(images: Tensor) -> np.ndarray:
    return (images.detach().clamp(0, 1) * 255).round().byte().permute(0, 2, 3, 1).cpu().numpy()


def random_shift(images: Tensor, reach: int) -> Tensor:
    """Move each image by up to `reach` pixels each way, repeating its border (the augmentation of DrQ-v2)."""
    count, _, height, width = images.shape
    shifts = torch.randint(-reach, reach + 1, (2, count * share_count(), 1), device=images.device)
    down, right = own_share(shifts.unbind())
    rows = (torch.arange(height, device=images.device) + down).clamp(0, height - 1)
    columns = (torch.arange(width, device=images.device) + right).clamp(0, width - 1)
    each = torch.arange(count, device=images.device)[:, None, None]
    sources = (each * height + rows[:, :, None]) * width + columns[:, None]  # one index is far faster than three
    pixels = images.permute(0, 2, 3, 1)
    return pixels.flatten(0, 2).index_select(0, sources.flatten()).view(pixels.shape).permute(0, 3, 1, 2)


# Frozen features on disk, keyed by weights and data, so that no run computes them twice.
TOKENS_AT_ONCE = 2048


def _mark(row: bytes) -> int:
    """Never 0, which stands for a row that was not written."""
    return zlib.crc32(row) or 1


def _is_sound(rows: BinaryIO, frame: int, length: int, mark: int) -> bool:
    rows.seek(frame * length)
    return bool(mark) and _mark(rows.read(length)) == mark


class CachedFeatures:
    """Features [frame, width, h, w] of some frames. Those missing or damaged are computed now.

    One sparse file holds a row for each frame of the dataset, and a second holds each finished row's checksum.
    """

    def __init__(
        self, backbone: PretrainedBackbone, dataset: Dataset, frames: np.ndarray, size: tuple[int, int] | None = None
    ) -> None:
        """With `size`, frames are first scaled to it, as a model that works at that size sees them."""
        self._size = size or dataset.resolution
        self._device = backbone.mean.device
        content = "".join(filter(str.isalnum, dataset.manifest["content_hash"]))[:16]
        folder = cache_folder() / "features" / f"{backbone.fingerprint}-{content}-{self._size[0]}x{self._size[1]}"
        rows, marks = folder / "rows.float16", folder / "checksums.uint32"
        shape = len(dataset.frames), backbone.width, *backbone.grid
        row_bytes = 2 * int(np.prod(shape[1:]))
        say_if_held(folder / "lock", folder)
        with needing_room(folder), FileLock(folder / "lock"):  # the lock makes its folder
            lengths = {marks: 4 * shape[0], rows: shape[0] * row_bytes}
            if any(not path.exists() or path.stat().st_size != length for path, length in lengths.items()):
                for path, length in lengths.items():
                    with path.open("wb") as file:
                        file.truncate(length)
            stored, asked = np.fromfile(marks, "<u4"), np.unique(frames).tolist()
            with rows.open("rb") as file:
                missing = [one for one in asked if not _is_sound(file, one, row_bytes, stored[one])]
            if missing:
                require_room(folder, len(asked) * row_bytes)
                self._compute(backbone, dataset, np.array(missing), rows, marks)
        self._rows = np.memmap(rows, np.float16, "r", shape=shape)

    @torch.no_grad()
    def _compute(
        self, backbone: PretrainedBackbone, dataset: Dataset, missing: np.ndarray, rows: Path, marks: Path
    ) -> None:
        batch = max(1, TOKENS_AT_ONCE * batch_factor(self._device) // (backbone.grid[0] * backbone.grid[1]))
        # Plain writes, since a full disk would kill a process that wrote through a memory map.
        with (
            rows.open("r+b") as row_file,
            marks.open("r+b") as mark_file,
            progress("features", len(missing)) as advance,
        ):
            for start in range(0, len(missing), batch):
                part = missing[start : start + batch]
                features = backbone(to_tensor(dataset.frames[part], self._size, self._device))
                for frame, row in zip(part.tolist(), features.half().cpu().numpy(), strict=True):
                    row_file.seek(frame * row.nbytes)
                    row_file.write(row.tobytes())
                    mark_file.seek(4 * frame)
                    mark_file.write(_mark(row.tobytes()).to_bytes(4, "little"))
                row_file.flush()
                mark_file.flush()
                advance(len(part))

    def rows(self, frames: np.ndarray) -> Rows:
        """In half precision."""
        return Rows(self._rows, self._device, frames)

    def __getitem__(self, frames: np.ndarray) -> Tensor:
        return self.rows(frames)[np.arange(len(frames))].float()


Index = Tensor | np.ndarray
MOST_ENCODED = 30_000  # readouts and replay hold latents in memory, so beyond this they use a sample of `train`


class ImageBatch(NamedTuple):
    places: Tensor  # in the set, on its device
    inputs: Tensor  # what the encoder takes
    targets: Tensor  # what the decoder paints


@dataclass(frozen=True)
class ImageSet:
    """Code that is given one cannot reach the dataset's other images. Indexing it gives what the decoder paints.

    An index on a CUDA card keeps the images there, if they fit, so that a captured step can read them.
    """

    _frames: np.ndarray
    indices: np.ndarray
    size: tuple[int, int]
    device: torch.device
    features: CachedFeatures | None  # of a frozen base encoder
    decodes_features: bool

    def __len__(self) -> int:
        return len(self.indices)

    @cached_property
    def _pixels(self) -> Rows:
        return Rows(self._frames, self.device, self.indices)

    @cached_property
    def _features(self) -> Rows | None:
        return None if self.features is None else self.features.rows(self.indices)

    def pixels(self, index: Index) -> Tensor:
        return to_tensor(self._pixels[index], self.size, self.device)

    def inputs(self, index: Index) -> Tensor:
        """What the encoder takes."""
        return self.pixels(index) if self._features is None else self._features[index].float()

    def __getitem__(self, index: Index) -> Tensor:
        return self.inputs(index) if self.decodes_features else self.pixels(index)

    def batches(self, size: int) -> Batches[ImageBatch]:
        """Random training batches, for `fit` and its loss."""

        def assemble(places: Tensor, *rows: Tensor) -> ImageBatch:
            targets = rows[0].float() if self.decodes_features else to_tensor(rows[0], self.size, self.device)
            return ImageBatch(places, rows[1].float() if len(rows) > 1 else targets, targets)

        arrays = None if self.decodes_features else self._pixels, self._features
        return Batches([rows for rows in arrays if rows is not None], size, assemble)

    def parts(self, size: int, start: int = 0) -> tuple[Tensor, ...]:
        """Indices of batches that cover the set from `start` on."""
        return torch.arange(start, len(self)).split(size)


# Clips of consecutive frames, read from a stored dataset as they are needed.
MOST_FRAMES = 500


class Clips(NamedTuple):
    frames: Tensor  # [clip, time, channel, H, W], in [0, 1]
    actions: Tensor  # [clip, time - 1, ...]; [clip, time - 1, 0] where the data has none
    starts: Tensor  # [clip], the index of each first frame in the dataset


def read_clips(
    dataset: Dataset, starts: np.ndarray, length: int, resolution: tuple[int, int], device: torch.device
) -> Clips:
    indices = starts[:, None] + np.arange(length)
    if dataset.actions is None:
        actions = torch.empty(len(starts), length - 1, 0)
    else:
        actions = torch.from_numpy(dataset.actions[indices[:, :-1]])
    frames = frame_tensor(dataset.frames[indices], resolution, device)
    return Clips(frames, actions.to(device), torch.from_numpy(starts).to(device))


def episode_lengths(dataset: Dataset, split: str) -> np.ndarray:
    return np.diff(dataset.offsets)[dataset.splits[split]]


def clip_starts(dataset: Dataset, split: str | np.ndarray, length: int, stride: int = 1) -> np.ndarray:
    """The first frames of the clips in a split, or in some episodes: each one's first clip, then its second, and on."""
    episodes = dataset.splits[split] if isinstance(split, str) else split
    counts = np.maximum(0, (np.diff(dataset.offsets)[episodes] - length) // stride + 1)
    place = np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts)
    starts = np.repeat(dataset.offsets[episodes], counts) + stride * place
    return starts[np.argsort(place, kind="stable")]


def sample_frames(dataset: Dataset, split: str, most: int = MOST_FRAMES, length: int = 1) -> np.ndarray:
    """The same random frames every time. Each starts a clip of that length."""
    return np.random.default_rng(0).permutation(clip_starts(dataset, split, length))[:most]


def window_batches(
    dataset: Dataset, length: int, count: int, resolution: tuple[int, int], device: torch.device
) -> Batches[Clips]:
    """Random batches of `count` training clips.

    A window of T frames gives T - 1 transitions for T encodings, where separate transitions would take 2(T - 1).
    """

    def assemble(_: Tensor, starts: Tensor, frames: Tensor, actions: Tensor | None = None) -> Clips:
        taken = torch.empty(len(starts), length - 1, 0, device=device) if actions is None else actions
        return Clips(frame_tensor(frames, resolution, device), taken, starts)

    starts = clip_starts(dataset, "train", length)
    arrays = [Rows(starts, device), Rows(dataset.frames, device, starts, length)]
    if dataset.actions is not None:
        arrays.append(Rows(dataset.actions, device, starts, length - 1))
    return Batches(arrays, count, assemble)
