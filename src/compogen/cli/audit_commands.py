"""`compogen audit`, `repair` and `data replay`."""

import sys
from pathlib import Path
from typing import Any, Literal

import compogen
from compogen.cli.parsing import DEVICE, flag, with_flags

EXIT_STATUS = {"pass": 0, "fail": 3, "inconclusive": 4}  # 1 is an error, and 2 a mistyped command
Masks = Literal["found", "own"]
FINDING_OBJECTS = (
    flag("segmenter", str, "What finds the objects, as in `segment`."),
    flag("backbone", str, "The DINOv2 that it runs on, as a Hub name or a folder."),
)
OF_A_CLASSIFIER = (
    flag("classes", Path, "A file with an output's name on each line, or a table, JSON or YAML file of their classes."),
    flag(
        "prompts", Path, "For a CLIP or SigLIP: a file of templates with {} for the class, or of each class's prompts."
    ),
    flag("accept", list[str], "The ids or kinds of shortcuts that the model may use, such as background-1."),
    flag(
        "backgrounds", str, "A folder of photographs to put the objects on too, such as of where the model will work."
    ),
    flag("masks", Masks, "own uses the data's masks to swap backgrounds. By default the objects are found."),
    flag(
        "size",
        int,
        "The side of a classifier's input. This and the next three overrule what the model declares. Where neither "
        "says, labelled images decide between the usual choices.",
    ),
    flag("normalisation", str, "imagenet, clip, half, none, bytes, caffe, or 3 means and 3 deviations with commas."),
    flag("channels", Literal["rgb", "bgr"], "The order of the colours."),
    flag("crop", float, "The central share of the shorter side that is kept, such as 0.875, or 0 to stretch it all."),
    *FINDING_OBJECTS,
)


@with_flags(
    flag("grid", int, "Patches along the longer side for pretrained encoders. It sets their input size. By default 6."),
    flag("train_images", int, "The most images of train that an encoder's head is fitted on. By default 2,000."),
    flag("val_images", int, "The most images of val that choose between an encoder's heads. By default 300."),
    flag("test_images", int, "The most scored in each of id and ood. By default 1,000, or 2,000 for a classifier."),
    flag("pairs", int, "The most pairs for an encoder's separability, or 0 for none. By default 300."),
    flag("steps", int, "Training steps of each of an encoder's heads. By default 800."),
    flag("swapped_images", int, "The most held-out images that are edited, or 0 for none. By default 1,000."),
    *OF_A_CLASSIFIER,
    flag("seed", int, "Seeds the edits, or the heads and the untrained encoders.", 0),
    DEVICE,
)
def audit(
    models: tuple[str, ...] = (),
    /,
    *,
    data: Path,
    out: Path | None = None,
    role: Literal["auto", "classifier", "encoder"] = "auto",
    max_gap: float | None = None,
    features: Literal["auto", "patches", "slots", "flat"] = "auto",
    **options: Any,
) -> None:
    """Find the shortcuts that a classifier leans on, or measure whether encoders lean on context.

    Args:
        models: One classifier: a Hub name, timm/NAME, a folder, module:callable, an .onnx file, or a table of
            predictions. Or encoders: each a short name such as dinov2, a Hub name, a folder, module:callable, or
            embeddings with a row for each image in a .npy, .npz or .safetensors file. With none, the data is audited.
        data: A folder of labelled images as it lies, or a dataset.
        out: The run folder, by default under runs. The same command resumes it.
        role: classifier tests the model's own outputs, and encoder fits a new head on its features.
        max_gap: The share of accuracy that a shortcut may cost, by default 0.1. When it is given, the exit status is
            0 for a pass, 3 for a fail and 4 where the audit is inconclusive.
        features: What the encoders give, where the guess from their shape is wrong.
    """
    from compogen.report.classifier_report import findings_text
    from compogen.report.encoder_report import audit_text
    from compogen.runs.classifier_record import ClassifierAudit

    arguments = _arguments(features=None if features == "auto" else features, **options)
    audits = compogen.audit(list(models) or None, data, out, role=role, max_gap=max_gap, **arguments)
    if isinstance(found := audits[0], ClassifierAudit):
        print(findings_text(found), f"Report: {found.report}", sep="\n\n")
        if max_gap is not None and found.status != "pass":
            raise SystemExit(EXIT_STATUS[found.status])
        return
    print(*map(audit_text, audits), f"Report: {Path(out or '', 'report.html')}", sep="\n\n")
    for gap in (one.gap for one in audits if max_gap is not None):
        if gap is None or gap.value > max_gap:
            said = "No gap could be measured for" if gap is None else f"The gap of {gap.value:.3f} is above"
            print(f"compogen: {said} --max-gap {max_gap}.", file=sys.stderr)
            raise SystemExit(EXIT_STATUS["fail"])


@with_flags(
    flag("check", str, "A folder with a few labelled images from where the model will be used. They then decide."),
    flag("strength", float, "From 0, the original, to 1, the full repair. By default held-out images choose it."),
    flag("lora", bool, "Also try tuning the last third of the network through LoRA.", False),
    flag("steps", int, "Of LoRA. By default 150."),
    flag("scenes", int, "How many edited images to train on. By default 1,200."),
    flag("train_images", int, "The most images of train to fit on. By default 4,000."),
    flag("val_images", int, "The most images that are audited to learn what to mend. By default 300."),
    flag("test_images", int, "The most images scored in each of id and ood. By default 2,000."),
    *OF_A_CLASSIFIER,
    flag("seed", int, "Seeds the edits.", 0),
    DEVICE,
)
def repair(
    model: str,
    /,
    data: Path,
    out: Path | None = None,
    max_gap: float | None = None,
    no_baselines: bool = False,
    **options: Any,
) -> None:
    """Audit a classifier, train it against the shortcuts that it leans on, and write it to OUT/model.

    Args:
        model: A Hub name, timm/NAME, a folder, module:callable, or an .onnx file. It is never changed.
        data: A folder of labelled images as it lies, or a dataset.
        out: The run folder, by default under runs. The same command resumes it.
        max_gap: As in `audit`. The exit status is that of the repaired model's audit.
        no_baselines: Leave out the other methods, which take about a third of the time.
    """
    from compogen.report.classifier_report import findings_text

    done = compogen.repair(model, data, out, max_gap=max_gap, **_arguments(baselines=not no_baselines, **options))
    print(findings_text(done), f"Report: {done.report}", sep="\n\n")
    if max_gap is not None and done.status != "pass":
        raise SystemExit(EXIT_STATUS[done.status])


def shortcut_demo(out: Path, seed: int, **options: Any) -> None:
    from compogen.auditing.demo import plant
    from compogen.report.classifier_report import findings_text

    model, photos = plant(out, seed)
    (found,) = compogen.audit(model, photos, out / "audit", seed=seed, role="classifier", **options)
    print(f"compogen audit {model} --data {photos}", findings_text(found), sep="\n\n", end="\n\n", flush=True)
    options["settings"] = {"baselines": False, **options["settings"]}
    done = compogen.repair(model, photos, out / "repair", seed=seed, **options)
    print(f"compogen repair {model} --data {photos} --no-baselines", findings_text(done), sep="\n\n", end="\n\n")
    print(f"Reports: {found.report} and {done.report}")


def _arguments(**options: Any) -> dict[str, Any]:
    """For the public function, which takes any other flag that was given as a setting."""
    given = {name: value for name, value in options.items() if value is not None}
    named = {name: given.pop(name) for name in ("classes", "prompts", "accept", "seed", "device") if name in given}
    return named | {"settings": given}


@with_flags(
    flag("size", int, "How many images. By default as many as can give an object."),
    flag("shortcuts", list[str], "Their ids or kinds. By default those that the run failed, or else the backgrounds."),
    flag("backgrounds", Path, "A folder of photographs, on which half of the objects are put. By default the run's."),
    flag("masks", Masks, "own uses the data's masks, and found finds the objects. By default as the run did."),
    *FINDING_OBJECTS,
    flag("train_images", int, "The most images of train to draw on. By default the run's, or 4,000."),
    flag("seed", int, "Seeds the scenes. By default the run's, or 0."),
    DEVICE,
)
def replay(run: Path, /, out: Path, **options: Any) -> None:
    """Write the objects of train on each other's backgrounds, or with other shortcuts scattered, and labels.csv.

    Args:
        run: A run of learn, audit or repair, or a dataset.
        out: A new folder.
    """
    from compogen.support.files import refuse_existing

    refuse_existing(out)
    images = compogen.ReplayedPictures(run, **{name: one for name, one in options.items() if one is not None})
    print(f"{len(images):,} images, listed in {images.save(out)}")
