"""The five ways to get an image's slots, and a store that spares an interrupted evaluation from starting again."""

import hashlib
import time
from dataclasses import dataclass

import torch
from torch import Tensor

from compogen.runs.folder import Run
from compogen.runs.image_config import ImageConfig
from compogen.runs.image_model import ImageModel, Stage, Variant, stage_file
from compogen.runs.image_set import ImageSet
from compogen.support.progress import progress
from compogen.training.loop import SECONDS_BETWEEN_SAVES
from compogen.training.state import read_tensors, write_tensors

OUR_ENCODERS = "layered", "glimpse", "groups"


@dataclass(frozen=True)
class Method:
    name: str
    variant: Variant
    stage: Stage
    search: Variant | None = None


def methods_of(run: Run[ImageConfig], published: bool) -> list[Method]:
    """Those that the run's finished stages allow, ours first. Published ones stay once they have been asked for."""
    if run.config.objective == "supervised":
        return [Method("supervised", "published", "train")]
    as_published = run.config.encoder.kind not in OUR_ENCODERS and run.config.decoder.target == "pixels"
    methods = [
        Method("encoder", "published" if as_published else "ours", "train"),
        Method("search", "ours", "train", "ours"),
        Method("replay", "ours", "replay"),
        Method("replay+search", "ours", "replay", "ours"),
    ]
    if published or stage_file(run, "replay-published").exists() or any(run.path.glob("latents/search-published-*")):
        methods += [
            Method("search", "published", "train", "published"),
            Method("replay", "published", "replay-published"),
            Method("replay+search", "published", "replay-published", "published"),
        ]
    return [method for method in methods if method.stage == "train" or stage_file(run, method.stage).exists()]


def stored_latents(run: Run[ImageConfig], model: ImageModel, method: Method, split: str, images: ImageSet) -> Tensor:
    """The method's latents for `images`, computing only those that the run does not hold yet."""
    path = run.path / "latents" / f"{method.name}-{method.variant}-{split}.safetensors"
    path.parent.mkdir(exist_ok=True)
    with stage_file(run, method.stage).open("rb") as weights:
        digest = hashlib.file_digest(weights, "sha256")
    digest.update(images.indices.tobytes() + run.config.model_dump_json().encode())
    source = {"source": digest.hexdigest()}

    latents = torch.empty(0, *model.shape)
    if path.exists() and (stored := read_tensors(path))[1] == source:
        latents = stored[0]["latents"]
    if len(latents) < len(images):
        saved_at = time.monotonic()
        with progress(f"{method.name} on {split}", len(images), len(latents)) as advance:
            for part in images.parts(model.batch, len(latents)):
                latents = torch.cat([latents, model.infer(images.inputs(part), images[part], method.search).cpu()])
                advance(len(part))
                if len(latents) == len(images) or time.monotonic() - saved_at > SECONDS_BETWEEN_SAVES:
                    write_tensors(path, {"latents": latents}, source)
                    saved_at = time.monotonic()
    return latents.to(model.device)
