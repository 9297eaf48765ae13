"""The command that applies a run to new images or videos."""

import json as json_format
import shutil
import sys
import tempfile
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from compogen.support.errors import CompogenError, counted
from compogen.support.files import legible

if TYPE_CHECKING:
    from compogen.interfaces.forecasts import Forecast
    from compogen.interfaces.model import Prediction


def predict(
    run: Path,
    images: list[Path],
    /,
    json: bool = False,
    masks: Path | None = None,
    no_search: bool = False,
    device: str = "auto",
    coco: bool = False,
    actions: str | None = None,
) -> None:
    """Name the objects of new images, and flag those that the model cannot explain; or track and forecast a video.

    Args:
        run: A trained run.
        images: Image files, or folders of them. For a run on videos: video files, or folders of frames.
        json: Print a list with one object for each image, masks included, or for each video.
        masks: A new folder for a PNG of each mask, whose pixel values are slot numbers, and their index.csv. A video
            also gets its tracks, an overlay and its roll-out there.
        no_search: Use the encoder alone, as is always done on videos.
        device: auto, cpu, cuda or mps.
        coco: Also write the masks as COCO JSON. They then have the size of their pictures.
        actions: For a run with actions, those to take after a video's last frame: "3 0 7", "up left" or "0.5,1 0,2".
    """
    from compogen.pipeline.opening import ModelRun
    from compogen.pipeline.predicting import forecast_files, predict_files

    if ModelRun(run).family.takes_video:
        forecasts = forecast_files(run, images, masks, actions, device, coco)
        answers = ((_video_record if json else _video_lines)(*one) for one in forecasts)
    elif actions is not None:
        raise CompogenError(f"{run} was trained on images. Leave out --actions.")
    else:
        predictions = predict_files(run, images, masks, not no_search, device, coco)
        answers = ((_image_record if json else _image_line)(*one) for one in predictions)
    if json:
        _print_list(answers)
        return
    for answer in answers:
        print(answer)


def _print_list(records: Iterable[Any]) -> None:
    """Masks of photographs are too large to hold, and a failure midway must print no half of a list."""
    with tempfile.TemporaryFile("w+") as spool:
        for number, record in enumerate(records):
            spool.write((", " if number else "[") + json_format.dumps(record, default=lambda array: array.tolist()))
        spool.seek(0)
        shutil.copyfileobj(spool, sys.stdout)
    print("]")


def _image_record(path: Path, found: "Prediction") -> dict[str, Any]:
    return {
        "image": legible(str(path)),
        "objects": [asdict(thing) for thing in found.objects],
        "background": found.background and asdict(found.background),
        "surprise": found.surprise,
        "unexplained": found.unexplained,
        "mask": found.mask,
    }


def _image_line(path: Path, found: "Prediction") -> str:
    objects = ", ".join(f"{thing.name} ({thing.confidence:.2f})" for thing in found.objects) or "no named object"
    behind = f" on {found.background.name} ({found.background.confidence:.2f})" if found.background else ""
    trust = "" if found.surprise is None else f"; surprise {found.surprise:.3g}"
    warning = ", UNEXPLAINED: it may show something never seen in training" if found.unexplained else ""
    return f"{path}: {objects}{behind}{trust}{warning}"


def _video_record(path: Path, found: "Forecast") -> dict[str, Any]:
    return {
        "video": legible(str(path)),
        "frames": len(found.latents),
        "tracks": list(map(asdict, found.tracks)),
        "rollout": list(map(asdict, found.rollout)),
        "latents": found.latents,
        "latent_rollout": found.latent_rollout,
    }


def _video_lines(path: Path, found: "Forecast") -> str:
    if found.latent_rollout is None:
        ahead = "no roll-out, which needs a model with dynamics, and --actions if it was trained with them"
    else:
        ahead = f"a roll-out of {counted(len(found.latent_rollout), 'frame')}"
    lines = [f"{path}: {counted(len(found.latents), 'frame')}, {counted(len(found.tracks), 'track')}, and {ahead}"]
    latest = {track.number: track.centres[-1] for track in found.tracks}
    for track in found.rollout:
        places = [latest[track.number]] if track.number in latest else []
        path_taken = " -> ".join(f"({x:.0f}, {y:.0f})" for x, y in (*places, track.centres[-1]))
        lines.append(f"  track {track.number}: {path_taken}")
    return "\n".join(lines if found.tracks else [*lines, "  --json prints its codes."])
