"""Predictions for files and folders."""

from collections.abc import Sequence
from pathlib import Path

from PIL import Image

from compogen.data.images import list_images
from compogen.runs.folder import run_with_model
from compogen.runs.image_model import ImageModel, Prediction
from compogen.support.errors import CompogenError
from compogen.support.files import new_folder, refuse_existing
from compogen.support.progress import say
from compogen.training.devices import choose_device


def predict_files(
    run: Path, paths: Sequence[Path], masks: Path | None, search: bool, device: str
) -> list[tuple[Path, Prediction]]:
    """Predict each file, and each image in a folder. `masks` is a new folder to save the masks in."""
    files = [file for path in paths for file in (list_images(path) if path.is_dir() else [path])]
    model = ImageModel.from_run(run_with_model(run), None, choose_device(device))
    if masks:
        refuse_existing(masks)
        if not model.has_masks:
            raise CompogenError(f"{run} has no slot decoder to give masks. Leave out --masks.")
    if model.readout is None:
        say(f"{run} was trained without labels, so it gives masks and no names.")
    predictions = list(zip(files, model.predict(files, search=search), strict=True))
    if masks:
        with new_folder(masks) as folder:
            for number, (file, found) in enumerate(predictions):
                assert found.mask is not None
                plain = folder / f"{file.stem}.png"
                Image.fromarray(found.mask).save(folder / f"{file.stem}-{number}.png" if plain.exists() else plain)
    return predictions
