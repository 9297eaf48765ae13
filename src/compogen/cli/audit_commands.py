"""`compogen audit`, `repair` and `data replay`."""

import sys
from pathlib import Path
from typing import Any, Literal

import compogen
from compogen.cli.parsing import DEVICE, flag, with_flags

GAP_EXCEEDED = 3  # the exit status: 1 is an error, and 2 a mistyped command
Masks = Literal["found", "own"]
FINDING_OBJECTS = (
    flag("segmenter", str, "What finds the objects, as in `segment`."),
    flag("backbone", str, "The DINOv2 that it runs on, as a Hub name or a folder."),
)
OF_A_CLASSIFIER = (
    flag("classes", Path, "A file with an output's name on each line, or a table, JSON or YAML file of their classes."),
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
    flag("swapped_images", int, "The most test images whose backgrounds are swapped, or 0 for none. By default 300."),
    *OF_A_CLASSIFIER,
    flag("seed", int, "Seeds the swapped backgrounds, or the heads and the untrained encoders.", 0),
    DEVICE,
)
def audit(
    encoders: list[str],
    /,
    data: Path,
    out: Path,
    role: Literal["auto", "classifier", "encoder"] = "auto",
    max_gap: float | None = None,
    features: Literal["auto", "patches", "slots", "flat"] = "auto",
    **options: Any,
) -> None:
    """Measure whether a classifier leans on the background, or whether encoders lean on context.

    Args:
        encoders: One classifier: a Hub name, a folder, module:callable, an .onnx file, or a table of predictions. Or
            encoders: each a short name such as dinov2, a Hub name, a folder, module:callable, or embeddings with a row
            for each image in a .npy, .npz or .safetensors file.
        data: A dataset of labelled images.
        out: The run folder. The same command resumes it.
        role: classifier tests the model's own outputs, and encoder fits a new head on its features.
        max_gap: Exit with status 3 if the accuracy lost to context is above this share, such as 0.1, or unmeasured.
        features: What the encoders give, where the guess from their shape is wrong.
    """
    from compogen.report.classifier_report import findings_text
    from compogen.report.encoder_report import audit_text
    from compogen.runs.encoder_record import Audit

    if max_gap is not None and not 0 <= max_gap < 1:
        raise compogen.CompogenError(f"--max-gap is a share from 0 to 1, such as 0.1 for 10 points, and not {max_gap}.")
    arguments = _arguments(features=None if features == "auto" else features, **options)
    audits = compogen.audit(encoders, data, out, role=role, **arguments)
    texts = (audit_text(one) if isinstance(one, Audit) else findings_text(one) for one in audits)
    print(*texts, f"Report: {out / 'report.html'}", sep="\n\n")
    for gap in (one.gap for one in audits if max_gap is not None):
        if gap is None or gap.value > max_gap:
            found = "No gap could be measured for" if gap is None else f"The gap of {gap.value:.3f} is above"
            print(f"compogen: {found} --max-gap {max_gap}.", file=sys.stderr)
            raise SystemExit(GAP_EXCEEDED)


@with_flags(
    flag("lora", bool, "Also try tuning the last third of the network through LoRA.", False),
    flag("steps", int, "Of LoRA. By default 150."),
    flag("scenes", int, "How many scenes to replay. By default 1,200."),
    flag("train_images", int, "The most images of train to fit on. By default 4,000."),
    flag("val_images", int, "The most images of val that choose the settings. By default 240."),
    flag("test_images", int, "The most images scored in each of id and ood. By default 2,000."),
    *OF_A_CLASSIFIER,
    flag("seed", int, "Seeds the replayed scenes.", 0),
    DEVICE,
)
def repair(model: str, /, data: Path, out: Path, no_baselines: bool = False, **options: Any) -> None:
    """Refit a classifier on its training images with their backgrounds swapped, and write it to OUT/model.

    Args:
        model: A Hub name, a folder, module:callable, or an .onnx file. It is never changed.
        data: A dataset with one class an image.
        out: The run folder. The same command resumes it.
        no_baselines: Leave out the other methods, which take about a third of the time.
    """
    from compogen.report.classifier_report import findings_text

    done = compogen.repair(model, data, out, **_arguments(baselines=not no_baselines, **options))
    print(findings_text(done), f"Report: {out / 'report.html'}", sep="\n\n")


def _arguments(classes: Path | None, seed: int, device: str, **others: Any) -> dict[str, Any]:
    """For the public function, which takes any other flag that was given as a setting."""
    settings = {name: value for name, value in others.items() if value is not None}
    return {"classes": classes, "seed": seed, "device": device, "settings": settings}


@with_flags(
    flag("size", int, "How many images. By default as many as can give an object."),
    flag("masks", Masks, "own uses the data's masks, and found finds the objects. By default as the run did."),
    *FINDING_OBJECTS,
    flag("train_images", int, "The most images of train to draw on. By default the run's, or 4,000."),
    flag("seed", int, "Seeds the scenes. By default the run's, or 0."),
    DEVICE,
)
def replay(run: Path, /, out: Path, **options: Any) -> None:
    """Write the objects of train on each other's backgrounds, with their masks and labels.csv.

    Args:
        run: A run of learn, audit or repair, or a dataset.
        out: A new folder.
    """
    from compogen.support.files import refuse_existing

    refuse_existing(out)
    images = compogen.ReplayedPictures(run, **options)
    print(f"{len(images):,} images, listed in {images.save(out)}")
