"""Uses a trained run: predictions for files and folders, and its codes as arrays."""

import shlex
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from compogen.data.io.images import fitted_place, open_image, read_rgb
from compogen.data.io.mask_folder import mask_folder
from compogen.data.io.pictures import image_files
from compogen.data.io.pixels import Levels
from compogen.data.store.annotations import resized
from compogen.data.store.dataset import Dataset, chosen_episodes, frames_of, refuse_damage
from compogen.data.video.finding import videos_and_pictures
from compogen.data.video.streams import Video, is_gif, is_video_file
from compogen.data.video.track_files import track_files
from compogen.interfaces.forecasts import Forecast, Forecaster
from compogen.interfaces.model import Model, Prediction
from compogen.metrics.codes import cka, rsa
from compogen.pipeline.opening import ModelRun
from compogen.runs.folder import DataRecord
from compogen.support.devices import choose_device
from compogen.support.errors import CompogenError, unknown_name
from compogen.support.files import GrowingArray, new_folder, refuse_existing
from compogen.support.progress import progress, say
from compogen.training.frames import sample_frames


def _model(run: ModelRun, masks: Path | None, coco: bool, device: str) -> Any:
    if masks:
        refuse_existing(masks)
    elif coco:
        raise CompogenError("COCO JSON is written beside the masks. Give --masks, a new folder for them.")
    model = run.load(None, choose_device(device))
    if masks and not model.has_masks:
        raise CompogenError(f"{run.path} has no slot decoder to give masks. Leave out --masks.")
    return model


def predict_files(
    run: Path, paths: Sequence[Path], masks: Path | None, search: bool, device: str, coco: bool = False
) -> Iterator[tuple[Path, Prediction]]:
    """Predict each file, and each image under a folder, a few at a time. `masks` is a new folder to save them in."""
    if movie := next((path for path in paths if is_video_file(path) and not is_gif(path)), None):
        raise CompogenError(f"{movie} is a video, and {run} was trained on images. Use `compogen segment`.")
    opened, files = ModelRun(run), image_files(paths)
    model = _model(opened, masks, coco, device)
    stored = opened.data.properties.get("grey_levels")
    levels = Levels(*stored) if stored else None
    predictions = model.predictions((read_rgb(file, levels) for file in files), search)
    if not opened.data.objects:
        say(f"{run} was trained without labels, so it gives masks and no names.")
    with mask_folder(masks, coco=coco) if masks else nullcontext() as folder:
        for file, found in zip(files, predictions, strict=True):
            if folder is not None:
                folder.add(str(file), _over_picture(found.mask, file) if coco else found.mask)
            yield file, found


def _over_picture(mask: np.ndarray, file: Path) -> np.ndarray:
    """A small model's mask lies over its frame, in which the picture is scaled and padded."""
    width, height = open_image(file).size
    return resized(mask[fitted_place((height, width), (len(mask), mask.shape[1]))], (height, width))


def forecast_files(
    run: Path, paths: Sequence[Path], masks: Path | None, actions: str | None, device: str, coco: bool = False
) -> Iterator[tuple[Path, Forecast]]:
    """The same for a run on videos. `masks` also gets each video's overlay, tracks and roll-out."""
    opened = ModelRun(run)
    videos = [one for one in videos_and_pictures(paths, "videos") if isinstance(one, Video)]
    taken = None if actions is None else _actions(actions, opened.data)
    model: Forecaster = _model(opened, masks, coco, device)
    with mask_folder(masks, coco=coco) if masks else nullcontext() as folder:
        for video in videos:
            drawn: list[Image.Image] = []
            with nullcontext() if folder is None else track_files(folder, video, drawn) as add:
                found = model.forecast(video, taken, add)
                drawn += found.draw() if add else []
            yield video.path, found


def _actions(text: str, data: DataRecord) -> np.ndarray:
    names, count = data.properties.get("action_names"), data.properties.get("action_count")
    if not count and not data.action_values:
        raise CompogenError("This run was trained without actions. Leave out --actions.")
    try:
        steps = shlex.split(text)
        if names:
            if unknown := [step for step in steps if step not in names]:
                raise unknown_name("action", unknown[0], names)
            return np.array([names.index(step) for step in steps], np.int64)
        if count:
            return np.array(steps, np.int64)
        return np.asarray_chkfinite([step.split(",") for step in steps], np.float32)
    except (ValueError, OverflowError) as error:
        one = "a name" if names else "a whole number" if count else f"{data.action_values} numbers, joined by commas,"
        raise CompogenError(f"--actions is {text!r}. Give {one} for each step, with spaces between.") from error


# Saves the codes of a run as arrays, or compares them with those of another (Saanum et al., section 5.1).


def export_arrays(model: Model, dataset: Dataset, out: Path, split: str | None, search: bool) -> None:
    frames = frames_of(dataset, chosen_episodes(dataset, split))
    with new_folder(out) as folder, ExitStack() as files, progress("exporting", len(frames)) as advance:
        refuse_damage(dataset)
        arrays: dict[str, GrowingArray] = {}
        for batch in chain([{"indices": frames}], model.arrays(dataset, frames, search)):
            for name, rows in batch.items():
                if name not in arrays:
                    arrays[name] = GrowingArray(files.enter_context((folder / f"{name}.npy").open("wb")), rows)
                arrays[name].append(rows)
            advance(len(batch.get("slots", ())))
        for array in arrays.values():
            array.finish()


MOST_FRAMES = 1000
FRAMES_AT_ONCE = 100


@dataclass(frozen=True)
class Alignment:
    rsa: float
    cka: float
    frames: int


def align_models(first: Model, second: Model, dataset: Dataset) -> Alignment:
    indices = sample_frames(dataset, "id", MOST_FRAMES)
    if len(indices) < 3:
        raise CompogenError(f"Alignment needs 3 held-out frames, and {dataset.path} has {len(indices)}. Use --data.")
    parts = [indices[start : start + FRAMES_AT_ONCE] for start in range(0, len(indices), FRAMES_AT_ONCE)]
    one, other = (torch.cat([model.codes(dataset, part) for part in parts]) for model in (first, second))
    return Alignment(rsa(one, other), cka(one, other), len(indices))
