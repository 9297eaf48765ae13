"""Video as supervision: tracks teach the segmenter what it finds only in close-ups, or only in other frames."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from PIL import Image

from compogen.backbones.patches import Patches
from compogen.data.io.pictures import reduced
from compogen.runs.replay_config import AdaptationConfig
from compogen.segmentation.encoder import SceneEncoder
from compogen.segmentation.interface import Masks, no_objects
from compogen.segmentation.replay.adapting import adapt
from compogen.segmentation.replay.training import Photos
from compogen.support.cache import Tensors, cache_key
from compogen.training.state import Checkpoint


@dataclass(frozen=True)
class Taught:
    """A segmenter that knows only some frames, from their tracks."""

    known: dict[str, tuple[np.ndarray, dict[int, float]]] = field(repr=False)  # labels, and confidences by slot
    fingerprint: str

    def __call__(self, image: Image.Image, patches: Patches) -> Masks:
        labels, confidences = self.known[cache_key(image.tobytes())]
        if not confidences:
            return no_objects(patches)
        masks = torch.from_numpy(labels == np.array([*confidences])[:, None, None]).float()
        return Masks(masks, torch.tensor([*confidences.values()]), masks.amax(dim=0))


def adapt_to_tracks(
    encoder: SceneEncoder,
    frames: Photos,
    tracks: Iterable[tuple[np.ndarray, dict[int, float]]],
    config: AdaptationConfig,
    seed: int,
    checkpoint: Checkpoint | None,
) -> tuple[Tensors, str]:
    """As `adapt`, from some frames in their order, and from the labels and confidences of each."""
    known = {cache_key(reduced(frames.image(at)).tobytes()): one for at, one in enumerate(tracks)}
    taught = Taught(known, cache_key(*(part for labels, sure in known.values() for part in (labels.tobytes(), sure))))
    return adapt(encoder, frames, config, seed, checkpoint, replace(encoder, segmenter=taught, keeps_patches=True))
