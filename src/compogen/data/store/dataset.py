"""The one dataset: a folder of memory-mapped arrays, a manifest with the hash of their content, and a split."""

import hashlib
import json
import tokenize
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from pydantic import TypeAdapter, ValidationError

from compogen.data.io.images import unpadded_place
from compogen.data.store.annotations import Annotation, tracked
from compogen.data.store.photos import Annotations, Photos
from compogen.data.store.soundness import Manifest, check_arrays, check_fields, check_splits, damaged
from compogen.support.errors import CompogenError, plain_arguments, unknown_name
from compogen.support.files import PathLike, npy_header, read_json, write_json

FORMATS = (1, 2)
SPLITS = ("train", "val", "id", "ood")
ABSENT = -1


@dataclass(frozen=True)
class Labels:
    """What each episode shows, as indices into the lists of names. -1 is no object, or no label.

    Attributes:
        objects: int32 [episode, place]. The object in place i is i + 1 in the masks.
        textures: int32 [episode, place].
        background: int32 [episode].

    Example:
        >>> [data.labels.object_names[index] for index in data.labels.objects[0] if index >= 0]
    """

    objects: np.ndarray
    textures: np.ndarray
    background: np.ndarray
    object_names: tuple[str, ...]
    texture_names: tuple[str, ...]
    background_names: tuple[str, ...]


@dataclass(frozen=True)
class Pairs:
    """Pairs of frames that differ in one object.

    Attributes:
        before: uint8 [pair, H, W, C].
        after: uint8 [pair, H, W, C].
        objects: int32 [pair], which object changed.
        actions: int32 [pair], the kind of change, which objects share. -1 is unknown.

    Example:
        >>> changed = (data.pairs.before[0] != data.pairs.after[0]).any(axis=-1)
    """

    before: np.ndarray
    after: np.ndarray
    objects: np.ndarray
    actions: np.ndarray


class Dataset:
    """A stored dataset. A still image is an episode of one frame, so its episode and frame indices agree.

    Arrays are memory-mapped, and what the data lacks is None. `len()` counts the episodes.

    Args:
        path: The dataset's folder.

    Attributes:
        frames: uint8 [frame, H, W, C]. C is 3 for each stacked picture, oldest first.
        offsets: int64 [episode + 1]. Episode e is `frames[offsets[e]:offsets[e + 1]]`.
        masks: uint8 [frame, H, W]. 0 is the background.
        ignored: bool [frame, H, W]: void, crowds and padding.
        photos: The photographs, or a real video's frames, in their own shape, as a sequence of PIL images.
        annotations: A sequence with the `Annotation` of each photograph.
        actions: int64 [frame] or float32 [frame, A], taken after that frame.
        states: float32 [frame, object, value].
        labels: What each episode shows.
        pairs: Frames that differ in one object.
        splits: Episode indices for each of `train`, `val`, `id` and `ood`.
        manifest: The format, provenance, properties and class names.

    Example:
        >>> data = compogen.data.Dataset("data/creatures")
        >>> images = data.frames[data.splits["train"]]
    """

    @plain_arguments
    def __init__(self, path: PathLike) -> None:
        self.path = Path(path)
        if not (self.path / "manifest.json").is_file():
            cause = "is not a compogen dataset" if self.path.exists() else "does not exist"
            raise CompogenError(f"{self.path} {cause}. Make one with `compogen data make`, `compose` or `import`.")
        self.manifest: dict[str, Any] = read_json(self.path / "manifest.json")
        version = self.manifest.get("format") if isinstance(self.manifest, dict) else None
        if type(version) is not int:
            raise damaged(self.path, "manifest.json gives no format")
        if version not in FORMATS:
            raise CompogenError(
                f"{self.path} has dataset format {version!r}, and this compogen reads formats 1 and 2. "
                "Upgrade compogen, or make the dataset again."
            )
        try:
            self._open()
        except KeyError as error:
            raise damaged(self.path, f"manifest.json lacks {error}") from error
        except ValueError as error:
            raise damaged(self.path, error) from error

    def _open(self) -> None:
        check_fields(Manifest, self.manifest, "manifest.json")
        arrays = {name: self._array(name, shape) for name, shape in self.manifest["arrays"].items()}
        check_arrays(arrays, self.manifest["names"])
        self.frames: np.ndarray = arrays["frames"]
        self.offsets: np.ndarray = arrays["offsets"]
        self.masks: np.ndarray | None = arrays.get("masks")
        self.ignored: np.ndarray | None = arrays.get("ignored")
        self.photos: Photos | None = Photos(self.path, arrays) if "photo_bytes" in arrays else None
        self.annotations: Annotations | None = Annotations(self.path, arrays) if "annotation_bytes" in arrays else None
        self.actions: np.ndarray | None = arrays.get("actions")
        self.states: np.ndarray | None = arrays.get("states")
        self.labels: Labels | None = None
        if "objects" in arrays:
            names = (tuple(self.manifest["names"][kind]) for kind in ("objects", "textures", "backgrounds"))
            self.labels = Labels(arrays["objects"], arrays["textures"], arrays["background"], *names)
        self.pairs: Pairs | None = None
        if "pair_before" in arrays:
            self.pairs = Pairs(*(arrays[f"pair_{part}"] for part in ("before", "after", "objects", "actions")))
        self.splits, self.split_rule = read_splits(self.path / "splits.json", len(self))

    def _array(self, name: str, shape: list[int]) -> np.ndarray:
        try:
            # Unlike `np.load`, this takes neither a pickle nor an archive.
            array: np.ndarray = np.lib.format.open_memmap(self.path / f"{Path(name).name}.npy", mode="r")
        except (OSError, ValueError, TypeError, OverflowError, SyntaxError, tokenize.TokenError) as error:
            raise ValueError(f"{name}.npy is missing, cut short or not an array of numbers") from error
        if list(array.shape) != shape:
            raise ValueError(f"{name}.npy has shape {array.shape}, and the manifest says {shape}")
        return array

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def resolution(self) -> tuple[int, int]:
        """The (H, W) of `frames`."""
        return self.frames.shape[1], self.frames.shape[2]

    @property
    def is_video(self) -> bool:
        """Whether any episode has several frames."""
        return len(self.frames) > len(self)

    @property
    def has_test(self) -> bool:
        """Whether the data came with its own test split, which is then `id` and `ood` together."""
        return bool(self.split_rule.get("has_test"))

    def picture(self, index: int) -> Image.Image:
        """An image at its best: the photograph where one is kept, and otherwise the frame."""
        if self.photos is not None:
            return self.photos[index]
        return Image.fromarray(np.array(self.frames[index, ..., -3:]))

    def annotation(self, index: int) -> Annotation | None:
        """The true objects of `picture(index)`, at its size, or None for data without masks."""
        if self.annotations is not None:
            return self.annotations[index]
        if self.masks is None:
            return None
        mask, void = self.masks[index], None if self.ignored is None else np.array(self.ignored[index])
        annotation = tracked(mask, void) if self.is_video else Annotation.from_labels(mask, void)
        if self.labels is None or self.is_video:
            return annotation
        names = place_names(self.labels, index)
        return replace(annotation, classes=tuple(names.get(place, "") for place in np.unique(mask[mask > 0]).tolist()))

    @property
    def sources(self) -> list[str] | None:
        """The file that each episode was imported from."""
        path = self.path / "sources.json"
        if not path.exists():
            return None
        sources = read_json(path)
        if not isinstance(sources, list) or [type(source) for source in sources] != [str] * len(self):
            raise damaged(self.path, "sources.json does not name a file for each episode")
        return sources

    @property
    def origins(self) -> list[list[str]]:
        """For imported scenes of `data replay`, the files that each was composed from. Otherwise it is empty."""
        path = self.path / "origins.json"
        try:
            return TypeAdapter(list[list[str]]).validate_json(path.read_bytes())[: len(self)] if path.exists() else []
        except ValidationError as error:
            raise damaged(self.path, "origins.json does not hold lists of file names") from error

    @property
    def hash(self) -> str:
        """Identifies the content together with its split."""
        splits = json.dumps({name: part.tolist() for name, part in self.splits.items()})
        return hashlib.sha256((self.manifest["content_hash"] + splits).encode()).hexdigest()[:16]


def as_dataset(data: Dataset | PathLike) -> Dataset:
    return data if isinstance(data, Dataset) else Dataset(data)


def place_names(labels: Labels, episode: int) -> dict[int, str]:
    """The class of each of an episode's objects, by its number in the masks."""
    things = labels.objects[episode].tolist()
    return {place: labels.object_names[thing] for place, thing in enumerate(things, start=1) if thing >= 0}


def read_splits(path: Path, episodes: int) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """Episode indices by split name, and the rule that chose them."""
    stored = read_json(path)
    try:
        check_splits(stored, episodes, path.name)
    except ValueError as error:
        raise damaged(path.parent, error) from error
    return {name: np.array(stored["splits"].get(name, []), dtype=np.int64) for name in SPLITS}, stored["rule"]


def write_splits(folder: Path, splits: Mapping[str, np.ndarray], rule: Mapping[str, Any]) -> None:
    """Store episode indices by split name, with the rule that chose them."""
    lists = {name: np.asarray(splits.get(name, []), dtype=np.int64).tolist() for name in SPLITS}
    write_json(folder / "splits.json", {"rule": dict(rule), "splits": lists}, indent=None)


def content_hash(shapes: Mapping[str, list[int]], names: Mapping[str, Sequence[str]], rows: Iterable[bytes]) -> str:
    """`rows` has the SHA-256 of each array's rows, in the order of `shapes`."""
    return hashlib.sha256(json.dumps([shapes, names]).encode() + b"".join(rows)).hexdigest()


def array_files(dataset: Dataset) -> list[Path]:
    return [dataset.path / f"{Path(name).name}.npy" for name in dataset.manifest["arrays"]]


def has_its_content(dataset: Dataset) -> bool:
    """Whether every byte of the arrays is as it was written."""
    manifest, digests = dataset.manifest, []
    for path in array_files(dataset):
        array = np.lib.format.open_memmap(path, mode="r")
        header = npy_header(array.dtype.newbyteorder("<"), array.shape)
        with path.open("rb") as file:
            if file.read(len(header)) != header or path.stat().st_size != len(header) + array.nbytes:
                return False
            digests.append(hashlib.file_digest(file, "sha256").digest())
    return bool(content_hash(manifest["arrays"], manifest["names"], digests) == manifest["content_hash"])


def refuse_damage(dataset: Dataset) -> None:
    if not has_its_content(dataset):
        raise damaged(dataset.path, "its arrays have changed since it was made, and `compogen verify` says which")


# Chooses among a dataset's episodes, and shows them without their padding.
MOST_VALIDATED = 500


def sample(indices: np.ndarray, most: int) -> np.ndarray:
    """All of them, or the same random `most` every time."""
    return indices if len(indices) <= most else np.sort(np.random.default_rng(0).permutation(indices)[:most])


def frames_of(dataset: Dataset, episodes: np.ndarray) -> np.ndarray:
    """The indices of their frames, which for still images are the same."""
    lengths = np.diff(dataset.offsets)[episodes]
    return np.repeat(dataset.offsets[episodes] - (lengths.cumsum() - lengths), lengths) + np.arange(lengths.sum())


def split_frames(dataset: Dataset, split: str) -> np.ndarray:
    return frames_of(dataset, np.sort(dataset.splits[split]) if dataset.is_video else dataset.splits[split])


def validation_frames(dataset: Dataset) -> np.ndarray:
    return sample(split_frames(dataset, "val" if len(dataset.splits["val"]) else "train"), MOST_VALIDATED)


def chosen_episodes(dataset: Dataset, split: str | None) -> np.ndarray:
    if split is not None and split not in SPLITS:
        raise unknown_name("split", split, SPLITS)
    episodes = np.arange(len(dataset)) if split is None else dataset.splits[split]
    if not len(episodes):
        raise CompogenError(f"The split {split!r} of {dataset.path} is empty. Choose another.")
    return episodes


def kinds_of(dataset: Dataset) -> np.ndarray:
    """A class for each image, by which draws are balanced. Where an image has several or none, all are of one."""
    labels = dataset.labels
    if labels is None or ((labels.objects >= 0).sum(axis=1) != 1).any():
        return np.zeros(len(dataset), dtype=np.int64)
    return labels.objects.max(axis=1).astype(np.int64)


def even_sample(indices: np.ndarray, classes: np.ndarray, most: int) -> np.ndarray:
    """As evenly from each class as they allow, and always the same. A larger sample holds every smaller one."""
    shuffled = np.random.default_rng(0).permutation(indices)
    turns = np.empty(len(shuffled), dtype=np.int64)
    for kind in np.unique(classes[shuffled]):
        members = classes[shuffled] == kind
        turns[members] = np.arange(members.sum())
    return np.sort(shuffled[np.argsort(turns, kind="stable")[:most]])


class _Unpadded(Dataset):
    def __init__(self, dataset: Dataset) -> None:
        vars(self).update(vars(dataset))
        for_caches = f"{dataset.manifest['content_hash']} unpadded"
        self.manifest = dataset.manifest | {"content_hash": for_caches}

    def picture(self, index: int) -> Image.Image:
        return Image.fromarray(np.array(self.frames[index][unpadded_place(self.frames[index])]))

    def annotation(self, index: int) -> Annotation | None:
        if (whole := super().annotation(index)) is None:
            return None
        inside = ..., *unpadded_place(self.frames[index])
        return replace(whole, instances=whole.instances[inside], crowd=whole.crowd[inside], void=whole.void[inside])


def unpadded(dataset: Dataset) -> Dataset:
    """The data with small images in their own shapes. An import fits those of several sizes into one grey square."""
    height, width, channels = dataset.frames.shape[1:]
    is_fitted = "imported" in dataset.manifest["provenance"] and (height, channels) == (width, 3)
    return _Unpadded(dataset) if is_fitted and dataset.photos is None and dataset.annotations is None else dataset
