"""`compogen audit`."""

from pathlib import Path
from typing import Literal

import compogen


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
) -> None:
    """Measure whether encoders bind objects or lean on context, beside untrained ones and chance.

    Args:
        encoders: Each a short name such as dinov2, a Hub name, a folder, module:callable, or embeddings with a row
            for each image in a .npy, .npz or .safetensors file.
        data: A dataset of labelled images.
        out: The run folder. The same command resumes it.
        features: What the encoders give, where the guess from their shape is wrong.
        grid: Patches along the longer side for pretrained encoders, which sets their input size. By default 6.
        train_images: The most images of train that a head is fitted on. By default 2,000.
        val_images: The most images of val that choose between heads. By default 300.
        test_images: The most images scored in each of id and ood. By default 1,000.
        pairs: The most pairs for separability, or 0 for none. By default 300.
        steps: Training steps of each head. By default 800.
        seed: Seeds the heads and the untrained encoders.
        device: auto, cpu, cuda or mps.
    """
    from compogen.report.audit_tables import audit_text

    sizes = {"train_images": train_images, "val_images": val_images, "test_images": test_images, "pairs": pairs}
    given = sizes | {"features": features, "grid": grid, "steps": steps}
    settings = {name: value for name, value in given.items() if value is not None}
    audits = compogen.audit(encoders, data, out, seed=seed, settings=settings, device=device)
    print(*map(audit_text, audits), f"Report: {out / 'report.html'}", sep="\n\n")
