"""The theory's view of a trained decoder: how far its slots keep to their objects and out of each other's way."""

import numpy as np
import torch
from torch.nn import functional

from compogen import theory
from compogen.data.store.dataset import Dataset
from compogen.pipeline.frames.scoring import Scored
from compogen.pipeline.measures import Figures, known_means


def structure(scored: Scored, dataset: Dataset) -> tuple[Figures, str | None]:
    """J-ARI, JIS and interaction strengths with their image counts, and a sentence on the interaction degree."""
    model = scored.model
    count = min(model.config.theory_images, len(scored.images))
    shown = np.linspace(0, len(scored.images) - 1, count).astype(int)
    latents = scored.latents[shown]
    if not model.reconstructs or count < 2 or latents.shape[1] < 2 or (latents == latents[:1]).all():
        return {}, None

    truth = None
    if dataset.masks is not None:
        stored = torch.from_numpy(dataset.masks[scored.images.indices[shown]])
        truth = functional.interpolate(stored[:, None], scored.images[shown].shape[2:], mode="nearest-exact")[:, 0]
    masks = theory.jacobian_masks(model.decoder, latents, only=truth)
    scores = {"jis": theory.jis(masks, truth)} | ({} if truth is None else {"j-ari": theory.j_ari(masks, truth)})
    found = known_means(scores)

    strengths, degree = theory.interaction(model.decoder, latents)
    found |= {f"interaction/{order}": (strength, count) for order, strength in strengths.items()}
    by_order = ", ".join(f"{strength:.3f} at order {order}" for order, strength in strengths.items())
    jacobian = "".join(f" {name.upper()} is {found[name][0]:.2f}." for name in ("j-ari", "jis") if name in found)
    return found, (
        f"The decoder's interaction degree is {f'at least {max(strengths)}' if degree is None else degree}: "
        f"on a scale from 0 to 1, its slots interact by {by_order}.{jacobian}"
    )
