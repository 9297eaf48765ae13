"""The commands that train, score and use a model."""

import json as json_format
from dataclasses import asdict
from pathlib import Path
from typing import Any, Literal

import compogen
from compogen.cli.parsing import Settings


def _settings(config: Path | None, flags: dict[str, str] | None) -> dict[str, Any]:
    from compogen.data.io.yaml_files import read_yaml
    from compogen.runs.settings import flatten

    return flatten(read_yaml(config) if config else {}) | (flags or {})


def _print_results(run: Path, rows: list[dict[str, Any]]) -> None:
    from compogen.report.tables import HEADLINE, as_text, box_metrics, results_table
    from compogen.report.video import headline_metrics
    from compogen.runs.report_content import ReportContent

    content = ReportContent.read(run)
    for warning in content.warnings:
        print(f"Warning: {warning}", end="\n\n")
    if rows:
        print(as_text(results_table(rows, HEADLINE + box_metrics(rows) + headline_metrics(rows))), end="\n\n")
    print(*content.notes, f"Report: {run / 'report.html'}", sep="\n")


def demo(
    out: Path,
    world: str = "creatures",
    preset: str | None = None,
    seed: int = 0,
    steps: int | None = None,
    config: Path | None = None,
    device: str = "auto",
    settings: Settings = None,
) -> None:
    """Make built-in data, then learn from it. Any setting is also a flag, such as --search.steps 30.

    Args:
        out: The run folder. The same command resumes it.
        world: A world of `compogen data make`.
        preset: The model; by default the one that suits the data.
        seed: Seeds the data and the model.
        steps: Training steps, instead of the preset's.
        config: A YAML file of settings. Flags override it.
        device: auto, cpu, cuda or mps.
    """
    changes = _settings(config, settings)
    rows = compogen.demo(out, world=world, preset=preset, seed=seed, steps=steps, settings=changes, device=device)
    _print_results(out, rows)


def learn(
    data: Path,
    /,
    out: Path,
    preset: str | None = None,
    seed: int = 0,
    steps: int | None = None,
    config: Path | None = None,
    device: str = "auto",
    settings: Settings = None,
) -> None:
    """Train, repair, score and report. Any setting is also a flag, such as --slots 4.

    Args:
        data: A dataset folder.
        out: The run folder. The same command resumes it.
        preset: The model; by default the one that suits the data.
        seed: Seeds the weights and the batches.
        steps: Training steps, instead of the preset's.
        config: A YAML file of settings. Flags override it.
        device: auto, cpu, cuda or mps.
    """
    changes = _settings(config, settings)
    _print_results(
        out, compogen.learn(data, out, preset=preset, seed=seed, steps=steps, settings=changes, device=device)
    )


def train(
    preset: str,
    /,
    data: Path,
    out: Path,
    seed: int = 0,
    steps: int | None = None,
    config: Path | None = None,
    device: str = "auto",
    settings: Settings = None,
) -> None:
    """Train one preset. Any setting is also a flag, such as --encoder.kind slot-attention.

    Args:
        preset: For photographs: photo, probe, dinosaur or paper-dinosaur. For small images: layered, cross-attention,
            transformer-vae, supervised, polynomial, unstructured, pretrained, features, paper-g-vae, paper-g-supervised
            or paper-g-unstructured. For real video: tracked-dynamics. For small videos: cwm, cswm, crl, ae, seq-ae,
            slot-attention or slot-decoder, any of these after `paper-p-`, or layered-dynamics.
        data: A dataset folder.
        out: The run folder. The same command resumes it.
        seed: Seeds the weights and the batches.
        steps: Training steps, instead of the preset's.
        config: A YAML file of settings. Flags override it.
        device: auto, cpu, cuda or mps.
    """
    compogen.train(preset, data, out, seed=seed, steps=steps, settings=_settings(config, settings), device=device)
    print(f"Trained {out}. Score it with `compogen eval`.")


def replay(
    run: Path, /, variant: Literal["ours", "published"] = "ours", data: Path | None = None, device: str = "auto"
) -> None:
    """Retrain a copy of the run's encoder on scenes that its decoder makes from recombined slots.

    Args:
        run: A trained run.
        variant: Our replay, or the published one of Brady et al.
        data: Where the run's dataset is, if it has moved.
        device: auto, cpu, cuda or mps.
    """
    compogen.replay_run(run, variant=variant, data=data, device=device)
    print(f"Replayed {run}. Score it with `compogen eval`.")


def evaluate(
    run: Path,
    /,
    variant: Literal["ours", "published"] = "ours",
    data: Path | None = None,
    device: str = "auto",
    protocol: Literal["whole", "spot"] | None = None,
) -> None:
    """Score a run, and write its results.json and report.html.

    Args:
        run: A trained run.
        variant: `published` adds the search of Brady et al., which is much slower.
        data: Where the run's dataset is, if it has moved.
        device: auto, cpu, cuda or mps.
        protocol: Score masks on the whole image, which is the default, or on its central square, as papers on COCO
            and VOC do.
    """
    _print_results(run, compogen.evaluate(run, variant=variant, data=data, device=device, protocol=protocol))


def export(
    run: Path,
    /,
    out: Path,
    split: str | None = None,
    search: bool = False,
    data: Path | None = None,
    device: str = "auto",
) -> None:
    """Save the slots and masks of a run's dataset as NumPy arrays.

    Args:
        run: A trained run.
        out: A new folder for slots.npy, masks.npy and indices.npy.
        split: train, val, id or ood; by default everything.
        search: Refine the encoder's slots by search.
        data: Where the run's dataset is, if it has moved.
        device: auto, cpu, cuda or mps.
    """
    compogen.export(run, out, split=split, search=search, data=data, device=device)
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
