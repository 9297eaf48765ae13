"""Streams episodes into a new dataset, in constant memory."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from compogen.data.splits.twins import Twins, find_twins, may_have_twins
from compogen.data.store.annotations import PackedAnnotation, Size
from compogen.data.store.dataset import ABSENT, FORMATS, Labels, content_hash, write_splits
from compogen.support.checksums import record_all
from compogen.support.errors import CompogenError
from compogen.support.files import GrowingArray, PathLike, legible, new_folder, write_json
from compogen.support.version import VERSION


class DatasetWriter:
    """Made by `create_dataset`."""

    def __init__(self, folder: Path, files: ExitStack, provenance: Mapping[str, Any]) -> None:
        self._folder, self._files, self._provenance = folder, files, provenance
        self._arrays: dict[str, GrowingArray] = {}
        self._offsets = [0]
        self._frame_count = 0
        self._names: dict[str, Sequence[str]] = {}
        self.properties: dict[str, Any] = {}  # facts that models need, such as `action_count`

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def _append(self, name: str, rows: np.ndarray) -> None:
        if name not in self._arrays:
            file = self._files.enter_context((self._folder / f"{name}.npy").open("wb"))
            self._arrays[name] = GrowingArray(file, rows)
        self._arrays[name].append(rows)

    def add_frames(
        self,
        frames: np.ndarray,
        masks: np.ndarray | None = None,
        actions: np.ndarray | None = None,
        states: np.ndarray | None = None,
        ignored: np.ndarray | None = None,
    ) -> None:
        """Extend the current episode by uint8 frames [T, H, W, C], with one row of each other array for each frame."""
        if frames.dtype != np.uint8 or frames.ndim != 4:
            raise ValueError(f"frames must be uint8 [T, H, W, C], not {frames.dtype}{list(frames.shape)}")
        arrays = {"frames": frames, "masks": masks, "actions": actions, "states": states, "ignored": ignored}
        for name, rows in arrays.items():
            if rows is not None:
                self._append(name, rows)
        self._frame_count += len(frames)

    def end_episode(self) -> None:
        if self._frame_count == self._offsets[-1]:
            raise ValueError("an episode needs at least one frame")
        self._offsets.append(self._frame_count)

    def add_frame(self, image: np.ndarray, **others: np.ndarray | None) -> None:
        """One frame [H, W, C], with its row of each array that `add_frames` takes."""
        self.add_frames(image[None], **{name: row[None] for name, row in others.items() if row is not None})

    def add_image(self, image: np.ndarray, mask: np.ndarray | None = None, ignored: np.ndarray | None = None) -> None:
        self.add_frame(image, masks=mask, ignored=ignored)
        self.end_episode()

    def add_photo(self, content: bytes, size: Size, annotation: PackedAnnotation | None = None) -> None:
        """Keep the photograph of the last frame: an upright RGB JPEG or PNG of `size`."""
        self._append_record("photo", content)
        self._append("photo_sizes", np.array([size], dtype=np.int32))
        if annotation is not None:
            if annotation.void.shape != size:
                raise ValueError(f"the annotation is {annotation.void.shape}, and its photograph is {size}")
            self._append_record("annotation", annotation.encode())
            self._append("annotation_counts", np.array([len(annotation.classes)], dtype=np.int32))

    def _append_record(self, name: str, content: bytes) -> None:
        if f"{name}_offsets" not in self._arrays:
            self._append(f"{name}_offsets", np.zeros(1, dtype=np.int64))
        self._append(f"{name}_bytes", np.frombuffer(content, dtype=np.uint8))
        self._append(f"{name}_offsets", np.array(self._arrays[f"{name}_bytes"].shape, dtype=np.int64))

    def discard(self, name: str) -> None:
        """Take back an array that turned out not to be needed."""
        self._arrays.pop(name).file.close()
        (self._folder / f"{name}.npy").unlink()

    def add_pair(self, before: np.ndarray, after: np.ndarray, changed_object: int, action: int = ABSENT) -> None:
        self._append("pair_before", before[None])
        self._append("pair_after", after[None])
        self._append("pair_objects", np.array([changed_object], dtype=np.int32))
        self._append("pair_actions", np.array([action], dtype=np.int32))

    def set_labels(self, labels: Labels) -> None:
        for name in ("objects", "textures", "background"):
            self._append(name, np.asarray(getattr(labels, name), dtype=np.int32))
        self._names = {
            "objects": labels.object_names,
            "textures": labels.texture_names,
            "backgrounds": labels.background_names,
        }

    def set_splits(self, splits: Mapping[str, np.ndarray], rule: Mapping[str, Any]) -> None:
        write_splits(self._folder, splits, rule)

    def set_sources(self, sources: Sequence[str], origins: Sequence[Sequence[str]] = ()) -> Twins:
        """Record each episode's file, once all are written. Returns their twins, which a split must keep together."""
        sources, frames = list(map(legible, sources)), self._arrays["frames"]
        write_json(self._folder / "sources.json", sources, indent=None)
        if any(origins):
            write_json(self._folder / "origins.json", origins, indent=None)
        if not may_have_twins(self._provenance):
            return Twins(len(self))
        frames.finish()
        return find_twins(np.load(self._folder / "frames.npy", "r"), np.array(self._offsets), sources, origins)

    def _finish(self) -> None:
        if not len(self):
            raise CompogenError("There is nothing to store: the input holds no image or video.")
        if not (self._folder / "splits.json").exists():
            raise ValueError("call set_splits before the dataset is closed")
        self._append("offsets", np.array(self._offsets, dtype=np.int64))
        shapes = {name: array.shape for name, array in sorted(self._arrays.items())}
        rows = dict.fromkeys(("frames", "masks", "ignored", "actions", "states"), self._offsets[-1])
        rows |= dict.fromkeys(("photo_sizes", "annotation_counts"), self._offsets[-1]) | {"objects": len(self)}
        for name, expected in rows.items():
            if name in shapes and shapes[name][0] != expected:
                raise ValueError(f"{name} has {shapes[name][0]} rows, and should have {expected}")
        for array in self._arrays.values():
            array.finish()
        manifest = {
            "format": FORMATS[-1],
            "content_hash": content_hash(shapes, self._names, (self._arrays[name].digest.digest() for name in shapes)),
            "provenance": {"compogen": VERSION, **self._provenance},
            "properties": self.properties,
            "arrays": shapes,
            "names": self._names,
        }
        write_json(self._folder / "manifest.json", manifest)


@contextmanager
def create_dataset(out: PathLike, provenance: Mapping[str, Any]) -> Iterator[DatasetWriter]:
    """Write a dataset that appears at `out` whole, or not at all. An existing `out` is refused."""
    with new_folder(Path(out)) as folder, ExitStack() as files:
        writer = DatasetWriter(folder, files, provenance)
        yield writer
        writer._finish()
        record_all(folder)
