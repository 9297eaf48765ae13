"""A store of latents, which spares an interrupted evaluation from starting again."""

import hashlib
import time
from contextlib import suppress
from pathlib import Path

import torch
from torch import Tensor

from compogen.interfaces.images import ImageModel
from compogen.interfaces.model import Method
from compogen.pipeline.opening import ModelRun
from compogen.support.errors import CompogenError
from compogen.support.processes import by_first, from_each, in_any, team
from compogen.support.progress import progress
from compogen.training.image_set import ImageSet
from compogen.training.interruption import deferred_interrupts
from compogen.training.loop import SECONDS_BETWEEN_SAVES
from compogen.training.state import read_tensors, write_tensors


def stored_latents(run: ModelRun, model: ImageModel, method: Method, split: str, images: ImageSet) -> Tensor:
    """The method's latents for `images`, computing only those that the run does not hold yet.

    Several processes take a batch each in turn, so the batches are those of one process.
    """
    path = run.path / "latents" / f"{method.name}-{method.variant}-{split}.safetensors"
    source = by_first(_source, run, method, images)
    latents = by_first(_read_latents, path, source, model.shape)
    if len(latents) >= len(images):
        return latents[: len(images)].to(model.device)

    parts, saved_at = images.parts(model.batch, len(latents)), time.monotonic()
    title = f"{method.name} on {split}"
    with progress(title, len(images), len(latents)) as advance, deferred_interrupts(True) as interrupted:
        for first in range(0, len(parts), team().size):
            own = parts[first + team().rank :][:1]
            inferred = [model.infer(images.inputs(part), images[part], method.search).cpu() for part in own]
            found = torch.cat([batch for batches in from_each(inferred) for batch in batches])
            latents = torch.cat([latents, found])
            advance(len(found))
            stopping = in_any(interrupted.is_set())
            if in_any(stopping or len(latents) == len(images) or time.monotonic() - saved_at > SECONDS_BETWEEN_SAVES):
                by_first(_write_latents, path, latents, source)
                saved_at = time.monotonic()
            if stopping:
                raise KeyboardInterrupt
    return latents.to(model.device)


def _source(run: ModelRun, method: Method, images: ImageSet) -> dict[str, str]:
    with run.weights(method.stage).open("rb") as weights:
        digest = hashlib.file_digest(weights, "sha256")
    digest.update(images.indices.tobytes() + run.config.model_dump_json().encode())
    return {"source": digest.hexdigest()}


def _read_latents(path: Path, source: dict[str, str], shape: tuple[int, int]) -> Tensor:
    """Empty where the file is absent, stale or damaged, so that they are computed again."""
    with suppress(CompogenError, KeyError):
        tensors, notes = read_tensors(path)
        if notes == source and tensors["latents"].shape[1:] == shape:
            return tensors["latents"]
    return torch.empty(0, *shape)


def _write_latents(path: Path, latents: Tensor, source: dict[str, str]) -> None:
    path.parent.mkdir(exist_ok=True)
    write_tensors(path, {"latents": latents}, source)
