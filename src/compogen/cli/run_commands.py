"""The commands that train, score and use a model, or a grid of them."""

import json as json_format
import shutil
import sys
import tempfile
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import compogen
from compogen.cli.parsing import DEVICE, SETTINGS, flag, with_flags
from compogen.support.errors import CompogenError, counted
from compogen.support.files import legible

if TYPE_CHECKING:
    from compogen.interfaces.forecasts import Forecast
    from compogen.interfaces.model import Prediction

Variant = Literal["ours", "published"]
PRESET = flag("preset", str, "The model; by default the one that suits the data.")
SEED = flag("seed", int, "Seeds the weights and the batches.", 0)
STEPS = flag("steps", int, "Training steps, instead of the preset's.")
CONFIG = flag("config", Path, "A YAML file of settings. Flags override it.")
MOVED_DATA = flag("data", Path, "Where the run's dataset is, if it has moved.")


def _arguments(config: Path | None, settings: dict[str, str], **others: Any) -> dict[str, Any]:
    """For the public function, which takes the settings of the file and of the flags as one."""
    from compogen.data.io.text_files import read_yaml
    from compogen.runs.settings import flatten

    return others | {"settings": flatten(read_yaml(config) if config else {}) | settings}


def _print_results(run: Path, rows: list[dict[str, Any]]) -> None:
    from compogen.report.figures import headline_metrics
    from compogen.report.tables import HEADLINE, as_text, box_metrics, results_table
    from compogen.runs.report_content import ReportContent

    content = ReportContent.read(run)
    for warning in content.warnings:
        print(f"Warning: {warning}", end="\n\n")
    if rows:
        print(as_text(results_table(rows, HEADLINE + box_metrics(rows) + headline_metrics(rows))), end="\n\n")
    print(*content.notes, f"Report: {run / 'report.html'}", sep="\n")


@with_flags(PRESET, flag("seed", int, "Seeds the data and the model.", 0), STEPS, CONFIG, DEVICE, SETTINGS)
def demo(out: Path, world: str = "creatures", shortcut: bool = False, **options: Any) -> None:
    """Make built-in data, then learn from it. Any setting is also a flag, such as --search.steps 30.

    Args:
        out: The run folder. The same command resumes it.
        world: A world of `compogen data make`.
        shortcut: Plant a date stamp in one class, fit a classifier, and then audit and repair that instead.
    """
    if shortcut:
        from compogen.cli.audit_commands import shortcut_demo

        if world != "creatures" or options.pop("preset") or options.pop("steps"):
            raise CompogenError("--shortcut makes its own data and model, and takes no --world, --preset or --steps.")
        shortcut_demo(out, **_arguments(**options))
        return
    _print_results(out, compogen.demo(out, world=world, **_arguments(**options)))


@with_flags(PRESET, SEED, STEPS, CONFIG, DEVICE, SETTINGS)
def learn(data: Path, /, out: Path, **options: Any) -> None:
    """Train, repair, score and report. Any setting is also a flag, such as --slots 4.

    Args:
        data: A dataset folder.
        out: The run folder. The same command resumes it.
    """
    _print_results(out, compogen.learn(data, out, **_arguments(**options)))


@with_flags(SEED, STEPS, CONFIG, DEVICE, SETTINGS)
def train(preset: str, /, data: Path, out: Path, **options: Any) -> None:
    """Train one preset. Any setting is also a flag, such as --encoder.kind slot-attention.

    Args:
        preset: For photographs: photo, probe, dinosaur or paper-dinosaur. For small images: layered, cross-attention,
            transformer-vae, supervised, polynomial, unstructured, pretrained, features, paper-g-vae, paper-g-supervised
            or paper-g-unstructured. For real video: tracked-dynamics. For small videos: cwm, cswm, crl, ae, seq-ae,
            slot-attention or slot-decoder, any of these after `paper-p-`, or layered-dynamics.
        data: A dataset folder.
        out: The run folder. The same command resumes it.
    """
    compogen.train(preset, data, out, **_arguments(**options))
    print(f"Trained {out}. Score it with `compogen eval`.")


@with_flags(flag("variant", Variant, "Our replay, or the published one of Brady et al.", "ours"), MOVED_DATA, DEVICE)
def replay(run: Path, /, **options: Any) -> None:
    """Retrain a copy of the run's encoder on scenes that its decoder makes from recombined slots.

    Args:
        run: A trained run.
    """
    compogen.replay_run(run, **options)
    print(f"Replayed {run}. Score it with `compogen eval`.")


@with_flags(MOVED_DATA, DEVICE)
def evaluate(
    run: Path, /, variant: Variant = "ours", protocol: Literal["whole", "spot"] | None = None, **options: Any
) -> None:
    """Score a run, and write its results.json and report.html.

    Args:
        run: A trained run.
        variant: `published` adds the search of Brady et al., which is much slower.
        protocol: Score masks on the whole image, which is the default, or on its central square, as papers on COCO
            and VOC do.
    """
    _print_results(run, compogen.evaluate(run, variant=variant, protocol=protocol, **options))


@with_flags(MOVED_DATA, DEVICE)
def export(run: Path, /, out: Path, split: str | None = None, search: bool = False, **options: Any) -> None:
    """Save the slots and masks of a run's dataset as NumPy arrays.

    Args:
        run: A trained run.
        out: A new folder for slots.npy, masks.npy and indices.npy.
        split: train, val, id or ood; by default everything.
        search: Refine the encoder's slots by search.
    """
    compogen.export(run, out, split=split, search=search, **options)
    print(f"Wrote {out}")


def align(first: Path, second: Path, /, data: Path | None = None, json: bool = False, device: str = "auto") -> None:
    """Measure how far the codes of two runs agree on held-out frames, by RSA and by linear CKA.

    Args:
        first: A trained run.
        second: Another.
        data: The dataset whose frames both encode; by default the first run's.
        json: Print one JSON object.
        device: auto, cpu, cuda or mps.
    """
    found = compogen.align(first, second, data=data, device=device)
    text = f"RSA {found.rsa:.3f}, CKA {found.cka:.3f}, on {found.frames:,} held-out frames"
    print(json_format.dumps(asdict(found)) if json else text)


def report(runs: list[Path], /, out: Path | None = None) -> None:
    """Write the report of each run again, from what it stored. Several audits also go side by side on one page.

    Args:
        runs: Scored runs.
        out: The page for audits side by side; by default comparison.html in the first of them.
    """
    from compogen.runs.folder import Run

    if not runs:
        raise compogen.CompogenError("Name at least one run.")
    for run in runs:
        print(compogen.make_report(run))
    audits = [run for run in runs if Run(run).kind == "audit"]
    if out or len(audits) > 1:
        print(compogen.compare_audits(runs if out else audits, out))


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


@with_flags(
    flag("scale", Literal["cpu", "paper"], "By default cpu."),
    flag("executor", Literal["local", "slurm"], "A pool of processes here, or Slurm job arrays.", "local"),
    flag("slurm", tuple[str, ...], "Options of each job, such as partition=gpu gpus_per_node=1 time=240 mem=16G.", ()),
    flag("workers", int, "Local processes, of one thread each. By default one for each core, or one on a GPU."),
    DEVICE,
)
def study(
    studies: tuple[str, ...] = (), /, out: Path | None = None, dry_run: bool = False, list: bool = False, **options: Any
) -> None:
    """Run grids of presets, data, training sizes and seeds, and write their tables, figures and page.

    Args:
        studies: Built-in names, `all`, or YAML files.
        out: The folder for results. The same command resumes, and studies in one folder share data and runs.
        dry_run: Check the studies and count their runs. Nothing is written.
        list: Name the built-in studies.
    """
    if list:
        from compogen.studies.spec import built_in

        print(*(f"{name:<16}{title}" for name, title in built_in().items()), sep="\n")
        return
    if not studies or out is None:
        raise compogen.CompogenError("Give a study or a YAML file, and --out DIR. --list names the built-in studies.")
    if bare := [option for option in options["slurm"] if "=" not in option]:
        raise compogen.CompogenError(f"--slurm takes NAME=VALUE, such as partition=gpu, and not {bare[0]!r}.")
    options["slurm"] = dict(option.split("=", 1) for option in options["slurm"])
    outcome = compogen.study(studies, out, dry_run=dry_run, **options)
    print(f"{counted(outcome.runs, 'run')}: {outcome.finished:,} finished, {outcome.runs - outcome.finished:,} left.")
    if dry_run:
        print(f"Models to train: {outcome.untrained:,}.")
    for page in outcome.pages:
        print(f"Report: {page}")
    if outcome.failures:
        listing = "".join(f"\n  {failure}" for failure in outcome.failures)
        raise compogen.CompogenError(f"These runs failed, and the same command tries them again:{listing}")
