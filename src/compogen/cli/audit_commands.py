"""`compogen audit`, `repair` and `data replay`."""

import sys
from pathlib import Path
from typing import Any, Literal

import compogen

GAP_EXCEEDED = 3  # the exit status: 1 is an error, and 2 a mistyped command


def audit(
    encoders: list[str],
    /,
    data: Path,
    out: Path,
    features: Literal["auto", "patches", "slots", "flat"] = "auto",
    grid: int | None = None,
    train_images: int | None = None,
    val_images: int | None = None,
    test_images: int | None = None,
    pairs: int | None = None,
    steps: int | None = None,
    seed: int = 0,
    device: str = "auto",
    role: Literal["auto", "classifier", "encoder"] = "auto",
    classes: Path | None = None,
    masks: Literal["found", "own"] | None = None,
    swapped_images: int | None = None,
    size: int | None = None,
    normalisation: str | None = None,
    channels: Literal["rgb", "bgr"] | None = None,
    crop: float | None = None,
    segmenter: str | None = None,
    backbone: str | None = None,
    max_gap: float | None = None,
) -> None:
    """Measure whether a classifier leans on the background, or whether encoders lean on context.

    Args:
        encoders: One classifier: a Hub name, a folder, module:callable, an .onnx file, or a table of predictions. Or
            encoders: each a short name such as dinov2, a Hub name, a folder, module:callable, or embeddings with a row
            for each image in a .npy, .npz or .safetensors file.
        data: A dataset of labelled images.
        out: The run folder. The same command resumes it.
        features: What the encoders give, where the guess from their shape is wrong.
        grid: Patches along the longer side for pretrained encoders, which sets their input size. By default 6.
        train_images: The most images of train that an encoder's head is fitted on. By default 2,000.
        val_images: The most images of val that choose between an encoder's heads. By default 300.
        test_images: The most images scored in each of id and ood. By default 1,000, or 2,000 for a classifier.
        pairs: The most pairs for an encoder's separability, or 0 for none. By default 300.
        steps: Training steps of each of an encoder's heads. By default 800.
        seed: Seeds the swapped backgrounds, or the heads and the untrained encoders.
        device: auto, cpu, cuda or mps.
        role: classifier tests the model's own outputs, and encoder fits a new head on its features.
        classes: A file with the name of each output on a line, or a table, JSON or YAML file of outputs' classes.
        masks: own uses the data's masks to swap backgrounds. By default the objects are found.
        swapped_images: The most test images whose backgrounds are swapped, or 0 for none. By default 300.
        size: The side of a classifier's input. This and the next three overrule what the model declares. Where
            neither says, labelled images decide between the usual choices.
        normalisation: imagenet, clip, half, none, bytes, caffe, or three means and three deviations with commas.
        channels: The order of the colours.
        crop: The central share of the shorter side that is kept, such as 0.875, or 0 to stretch the whole image.
        segmenter: What finds the objects, as in `segment`.
        backbone: The DINOv2 that it runs on, as a Hub name or a folder.
        max_gap: Exit with status 3 if the accuracy lost to context is above this share, such as 0.1, or unmeasured.
    """
    from compogen.report.classifier_report import findings_text
    from compogen.report.encoder_report import audit_text
    from compogen.runs.encoder_record import Audit

    if max_gap is not None and not 0 <= max_gap < 1:
        raise compogen.CompogenError(f"--max-gap is a share from 0 to 1, such as 0.1 for 10 points, and not {max_gap}.")
    settings = _given(train_images=train_images, val_images=val_images, test_images=test_images, pairs=pairs)
    settings |= _given(features=None if features == "auto" else features, grid=grid, steps=steps, masks=masks)
    settings |= _given(swapped_images=swapped_images, size=size, normalisation=normalisation, backbone=backbone)
    settings |= _given(channels=channels, crop=crop, segmenter=segmenter)
    audits = compogen.audit(
        encoders, data, out, seed=seed, settings=settings, device=device, role=role, classes=classes
    )
    texts = (audit_text(one) if isinstance(one, Audit) else findings_text(one) for one in audits)
    print(*texts, f"Report: {out / 'report.html'}", sep="\n\n")
    for gap in (one.gap for one in audits if max_gap is not None):
        if gap is None or gap.value > max_gap:
            found = "No gap could be measured for" if gap is None else f"The gap of {gap.value:.3f} is above"
            print(f"compogen: {found} --max-gap {max_gap}.", file=sys.stderr)
            raise SystemExit(GAP_EXCEEDED)


def repair(
    model: str,
    /,
    data: Path,
    out: Path,
    classes: Path | None = None,
    masks: Literal["found", "own"] | None = None,
    lora: bool = False,
    steps: int | None = None,
    scenes: int | None = None,
    no_baselines: bool = False,
    train_images: int | None = None,
    val_images: int | None = None,
    test_images: int | None = None,
    size: int | None = None,
    normalisation: str | None = None,
    channels: Literal["rgb", "bgr"] | None = None,
    crop: float | None = None,
    segmenter: str | None = None,
    backbone: str | None = None,
    seed: int = 0,
    device: str = "auto",
) -> None:
    """Refit a classifier on its training images with their backgrounds swapped, and write it to OUT/model.

    Args:
        model: A Hub name, a folder, module:callable, or an .onnx file. It is never changed.
        data: A dataset with one class an image.
        out: The run folder. The same command resumes it.
        classes: A file with the name of each output on a line, or a table, JSON or YAML file of outputs' classes.
        masks: own uses the data's masks. By default the objects are found.
        lora: Also try tuning the last third of the network through LoRA.
        steps: Of LoRA. By default 150.
        scenes: How many scenes to replay. By default 1,200.
        no_baselines: Leave out the other methods, which take about a third of the time.
        train_images: The most images of train to fit on. By default 4,000.
        val_images: The most images of val that choose the settings. By default 240.
        test_images: The most images scored in each of id and ood. By default 2,000.
        size: The side of a classifier's input. This and the next three overrule what the model declares. Where
            neither says, labelled images decide between the usual choices.
        normalisation: imagenet, clip, half, none, bytes, caffe, or three means and three deviations with commas.
        channels: The order of the colours.
        crop: The central share of the shorter side that is kept, such as 0.875, or 0 to stretch the whole image.
        segmenter: What finds the objects, as in `segment`.
        backbone: The DINOv2 that it runs on, as a Hub name or a folder.
        seed: Seeds the replayed scenes.
        device: auto, cpu, cuda or mps.
    """
    from compogen.report.classifier_report import findings_text

    settings = _given(train_images=train_images, val_images=val_images, test_images=test_images, scenes=scenes)
    settings |= _given(masks=masks, lora=lora, steps=steps, size=size, normalisation=normalisation, backbone=backbone)
    settings |= _given(channels=channels, crop=crop, segmenter=segmenter, baselines=not no_baselines)
    done = compogen.repair(model, data, out, classes=classes, seed=seed, settings=settings, device=device)
    print(findings_text(done), f"Report: {out / 'report.html'}", sep="\n\n")


def replay(
    run: Path,
    /,
    out: Path,
    size: int | None = None,
    masks: Literal["found", "own"] | None = None,
    segmenter: str | None = None,
    backbone: str | None = None,
    train_images: int | None = None,
    seed: int | None = None,
    device: str = "auto",
) -> None:
    """Write the objects of train on each other's backgrounds, with their masks and labels.csv.

    Args:
        run: A run of learn, audit or repair, or a dataset.
        out: A new folder.
        size: How many images. By default as many as can give an object.
        masks: own uses the data's masks, and found finds the objects. By default as the run did.
        segmenter: What finds them, as in `segment`.
        backbone: The DINOv2 that it runs on, as a Hub name or a folder.
        train_images: The most images of train to draw on. By default the run's, or 4,000.
        seed: Seeds the scenes. By default the run's, or 0.
        device: auto, cpu, cuda or mps.
    """
    from compogen.support.files import refuse_existing

    refuse_existing(out)
    options = _given(size=size, masks=masks, backbone=backbone, train_images=train_images, seed=seed, device=device)
    images = compogen.ReplayedPictures(run, segmenter=segmenter, **options)
    print(f"{len(images):,} images, listed in {images.save(out)}")


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}
