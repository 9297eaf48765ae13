"""Recombined pictures for users' own training: as a torch dataset, and as an ordinary folder."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from PIL import Image, ImageOps
from pydantic import Field, PositiveInt
from torch.utils import data as torch_data

from compogen.auditing.classifiers.api import Gate, configured
from compogen.auditing.repair.edits import Edits
from compogen.auditing.shortcuts.background import Background, widened
from compogen.auditing.shortcuts.interface import Candidate
from compogen.auditing.shortcuts.kinds import find_candidates
from compogen.auditing.shortcuts.survey import Survey
from compogen.backbones.hub_files import at_revisions
from compogen.compositing.scenes import Compositor, Recipe
from compogen.data.io.pictures import image_files
from compogen.data.io.tables import write_table
from compogen.data.store.dataset import Dataset, as_dataset, even_sample, kinds_of, refuse_damage, sample, unpadded
from compogen.interfaces.model import Model
from compogen.interfaces.pictures import Examples, PictureModel
from compogen.pipeline.opening import ModelRun
from compogen.runs.classifier_record import AUDIT, FILE, OWN_GROUNDS, REPAIR, ClassifierAudit, ContextConfig, Repair
from compogen.runs.folder import Run
from compogen.runs.segmentation_config import CompositingConfig, CuttingConfig
from compogen.runs.settings import Section, Seed, override
from compogen.segmentation.cutting import Cutter
from compogen.segmentation.encoder import each, resolved
from compogen.support.devices import choose_device
from compogen.support.errors import CompogenError, plain_arguments
from compogen.support.files import PathLike, new_folder
from compogen.support.progress import with_progress
from compogen.support.threads import in_threads

SIDE = 224


class _Request(Section):
    size: int | None = Field(default=None, ge=1, le=10**7)
    seed: Seed = 0
    masks: Literal["found", "own"] | None = None
    train_images: PositiveInt = 4000


class ReplayedPictures(torch_data.Dataset[tuple[Any, Any]]):
    """The objects of `train` on each other's backgrounds, as (picture, label) for your own training loop.

    An index gives a new scene each time that it is read, so every epoch is fresh. The scenes depend on the seed, and
    not on a loader's order or its number of workers. Classes are balanced, for objects and for backgrounds. The label
    indexes `classes`. It is a vector of 0 and 1 where pictures have several objects, and -1 without labels.

    Args:
        source: A dataset or a run, or the folder of one. A run gives the defaults, and so its own scenes.
        transform: Takes a PIL image. By default it gives the central square as floats [3, 224, 224] from 0 to 1.
        size: Pictures in an epoch. By default as many as can give an object.
        seed: Seeds the scenes. By default the run's, or 0.
        shortcuts: The ids or kinds of the shortcuts to scatter over the classes, as an audit names them. By default
            those that the run's audit failed or its repair mended, or else the backgrounds.
        backgrounds: A folder of photographs, on which half of the objects are put. By default the run's.
        masks: "found" to find the objects, or "own" for the data's masks. By default as the run did, or "found".
        segmenter: What finds them, as in `segment`.
        backbone: The DINOv2 that it runs on.
        train_images: The most pictures of `train` to draw on. By default the run's, or 4,000.
        device: auto, cpu, cuda or mps, for finding objects.

    Example:
        >>> replayed = compogen.ReplayedPictures("data/birds", transform=my_transform)
        >>> loader = DataLoader(ConcatDataset([my_pictures, replayed]), batch_size=64, shuffle=True, num_workers=4)
    """

    @plain_arguments
    def __init__(
        self,
        source: PathLike | Dataset,
        transform: Callable[[Image.Image], Any] | None = None,
        *,
        size: int | None = None,
        seed: int | None = None,
        shortcuts: str | Sequence[str] = (),
        backgrounds: PathLike | None = None,
        masks: Literal["found", "own"] | None = None,
        segmenter: PathLike | None = None,
        backbone: PathLike | None = None,
        train_images: int | None = None,
        device: str = "auto",
    ) -> None:
        run = None if isinstance(source, Dataset) or not (Path(source) / "config.yaml").exists() else Run(source)
        dataset = run.dataset() if run else as_dataset(source)
        stored = {name: run.settings[name] for name in ("seed", "train_images") if run and name in run.settings}
        asked = override(_Request(), stored | _given(size=size, seed=seed, masks=masks, train_images=train_images))
        refuse_damage(dataset)
        if dataset.is_video:
            raise CompogenError(f"{dataset.path} holds videos, and only still images are recombined.")
        self._path, self._transform = dataset.path.resolve(), transform or _central_square
        self.classes: tuple[str, ...] = dataset.labels.object_names if dataset.labels else ()
        self._is_single = dataset.labels is not None and bool(((dataset.labels.objects >= 0).sum(axis=1) == 1).all())
        repair = Repair.read(run.path) if run and run.kind == REPAIR and (run.path / FILE).exists() else None
        wanted = Gate.of(None, shortcuts).accepted or _leant_on(run, repair)
        wanted += ("background",) * bool(wanted and backgrounds)
        self._is_unpadded = bool(wanted) or bool(run and run.kind in (AUDIT, REPAIR))  # as a classifier sees them
        chosen, kinds = _drawn_on(dataset, run, asked.train_images)
        changes = _given(masks=asked.masks, segmenter=segmenter, backbone=backbone)
        backgrounds = backgrounds or (run.settings.get("backgrounds") if run else None)
        cutter = cache(lambda: Cutter(self._dataset, _cutting(run, changes, as_audit=True), choose_device(device)))
        with at_revisions(run.revisions if run else {}):
            if wanted:
                mended = _named(Survey(cutter(), chosen, str(backgrounds) if backgrounds else None), wanted)
            else:
                masks_and_pasting = _cut(self._dataset, run, chosen, changes, choose_device(device))
                mended = _backgrounds(self._dataset, *masks_and_pasting, backgrounds)
            if repair and repair.is_wide and cutter().can_widen:
                mended = widened(mended, cutter().foregrounds(chosen))
        self._edits = Edits.of(mended, chosen, kinds, asked.seed)
        self._reads = torch.zeros(
            asked.size or self._edits.sources, dtype=torch.int64
        ).share_memory_()  # by all workers

    def __len__(self) -> int:
        return len(self._reads)

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        index = range(len(self))[index]
        scene = self._scene(index, int(self._reads[index]))
        self._reads[index] += 1
        return self._transform(self._edits.scene(scene, self._dataset.picture).image), self._label(scene.source)

    def set_epoch(self, epoch: int) -> None:
        """Go on as if every index had been read that often, as when resuming, or training in several processes."""
        self._reads.fill_(epoch)

    def save(self, out: PathLike) -> Path:
        """Write the first epoch to the new folder `out`: `images`, `masks`, and `labels.csv`, whose path it returns."""
        dataset, suffix = self._dataset, "png" if self._dataset.photos is None else "jpg"
        sources = dataset.sources or list(map(str, range(len(dataset))))
        with new_folder(Path(out)) as folder:
            (folder / "images").mkdir()

            def write(index: int) -> dict[str, str]:
                scene, name = self._scene(index, 0), str(index).zfill(len(str(len(self) - 1)))
                files = {"filename": f"images/{name}.{suffix}", "mask": f"masks/{name}.png"}
                part = self._edits.scene(scene, dataset.picture)
                part.image.save(folder / files["filename"], quality=95)
                if scene.kind == "real":
                    del files["mask"]
                else:
                    (folder / "masks").mkdir(exist_ok=True)
                    Image.fromarray(part.inside).convert("L").save(folder / files["mask"])
                origins = {"object_from": sources[scene.source], "background_from": self._edits.host(scene, sources)}
                return files | _label_cells(dataset, scene) | origins

            rows = list(with_progress("replaying", in_threads(write, range(len(self))), len(self)))
            write_table(folder / "labels.csv", list(rows[0]), [list(row.values()) for row in rows])
        return Path(out) / "labels.csv"

    def __getstate__(self) -> dict[str, Any]:
        """A worker maps the dataset anew, since pickling it would copy every picture."""
        return {name: value for name, value in vars(self).items() if name != "_dataset"}

    @cached_property
    def _dataset(self) -> Dataset:
        return unpadded(Dataset(self._path)) if self._is_unpadded else Dataset(self._path)

    def _scene(self, index: int, epoch: int) -> Recipe:
        return self._edits.recipe(epoch * len(self) + index)

    def _label(self, index: int) -> Any:
        if (labels := self._dataset.labels) is None:
            return -1
        if self._is_single:
            return int(labels.objects[index].max())
        return torch.from_numpy(np.isin(np.arange(len(self.classes)), labels.objects[index])).float()


def _central_square(picture: Image.Image) -> torch.Tensor:
    return torch.from_numpy(np.array(ImageOps.fit(picture, (SIDE, SIDE)))).permute(2, 0, 1) / 255


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _drawn_on(dataset: Dataset, run: Run | None, most: int) -> tuple[np.ndarray, np.ndarray]:
    """The images of `train` that the run's own replay takes, and the class by which each of the data's is paired."""
    train, kinds = dataset.splits["train"], kinds_of(dataset)
    if run and run.kind == REPAIR:
        most = min(most, run.settings["scenes"] // 2)
    if run is None or dataset.photos is None or run.kind in (AUDIT, REPAIR):
        return even_sample(train, kinds, most), kinds
    train, classes = sample(train, most), Examples(dataset, np.arange(len(dataset))).classes
    return (train, kinds) if classes is None else (train[classes[train].any(axis=1)], classes.argmax(axis=1))


def _leant_on(run: Run | None, repair: Repair | None) -> tuple[str, ...]:
    """Nothing where that is the backgrounds alone, which need no search."""
    names: Sequence[str] = ()
    if repair:
        names = repair.mended
    elif run and run.kind == AUDIT and (run.path / FILE).exists():
        names = [one.id for one in ClassifierAudit.read(run.path).leanings if one.by_class]
    return tuple(names) * any(not name.startswith("background") for name in names)


def _named(survey: Survey, wanted: tuple[str, ...]) -> list[Candidate]:
    candidates, not_tested = find_candidates(survey)
    for name in wanted:
        if name not in candidates and name not in {one.kind for one in candidates.values()}:
            why = not_tested.get(name, not_tested.get(name.rpartition("-")[0], ""))
            raise CompogenError(f"The data has no {name}, and has {', '.join(candidates) or 'no pattern'}. {why}")
    return [one for name, one in candidates.items() if name in wanted or one.kind in wanted]


def _backgrounds(
    dataset: Dataset, masks: dict[int, np.ndarray], pasting: CompositingConfig, folder: PathLike | None
) -> list[Candidate]:
    usable = Compositor(dataset.picture, masks.__getitem__, pasting).usable(images := np.array(list(masks)))
    shown = dict(zip(masks, np.isin(images, usable).tolist(), strict=True))
    own = Background(kind="background", pattern=OWN_GROUNDS, shown=shown, subjects=masks, hosts={}, config=pasting)
    return [own, replace(own, photographs=image_files([Path(folder)]))] if folder else [own]


def _cutting(run: Run | None, changes: dict[str, Any], as_audit: bool) -> CuttingConfig:
    config = configured(ContextConfig, changes, None) if as_audit else CuttingConfig(segmenter="auto")
    if run and "backbone" in run.settings:
        shared = run.settings.keys() & CuttingConfig.model_fields
        config = override(CuttingConfig(), {key: run.settings[key] for key in shared})
    return resolved(override(config, changes))


def _cut(
    dataset: Dataset, run: Run | None, indices: np.ndarray, changes: dict[str, Any], device: torch.device
) -> tuple[dict[int, np.ndarray], CompositingConfig]:
    """The masks of those images and the compositor's settings: the run's own, but for the `changes`."""
    pasting = override(
        CompositingConfig(), run.settings.get("compositing", {}) if run and "backbone" in run.settings else {}
    )
    if run and run.kind not in ("audit", AUDIT, REPAIR):
        model, is_own = ModelRun(run.path).load(None, device), changes.get("masks") == "own"
        if dataset.photos is None and not is_own and not isinstance(model, PictureModel):
            return _predicted_masks(model, run, dataset, indices), pasting
        model.remember_pictures()
        if isinstance(model, PictureModel) and (own := model.compositor(Examples(dataset, indices))):
            if not is_own and changes.keys() <= {"masks"}:
                masks = each("finding objects", own.mask, range(len(indices)), len(indices))
                return dict(zip(indices.tolist(), masks, strict=True)), own.config
            pasting = own.config
    return Cutter(dataset, _cutting(run, changes, as_audit=False), device).masks(indices), pasting


def _predicted_masks(model: Model, run: Run, dataset: Dataset, indices: np.ndarray) -> dict[int, np.ndarray]:
    """Of small scenes, which a model trained on them cuts best. The background is the slot with most of the border."""
    masks = {}
    predictions = model.predictions(map(dataset.picture, indices.tolist()), True)
    for index, found in zip(indices.tolist(), predictions, strict=True):
        if (mask := found.mask) is None:
            raise CompogenError(f"The model of {run.path} gives no masks. Give a run that does, or --masks own.")
        masks[index] = mask != np.bincount(np.r_[mask[0], mask[-1], mask[:, 0], mask[:, -1]]).argmax()
    return masks


def _label_cells(dataset: Dataset, scene: Recipe) -> dict[str, str]:
    if (labels := dataset.labels) is None:
        return {}
    things = enumerate(labels.objects[scene.source].tolist(), start=1)
    cells = {f"object{place}": labels.object_names[thing] if thing >= 0 else "" for place, thing in things}
    if (labels.background >= 0).all():
        cells["background"] = (
            "elsewhere" if scene.kind == "elsewhere" else labels.background_names[labels.background[scene.background]]
        )
    return cells
