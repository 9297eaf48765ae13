"""Identifies a pretrained model by the values in its files, so that no version of transformers has a say."""

import hashlib
import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple, Self

import torch
from torch import Tensor

from compogen.backbones.hub_files import read_weights, reading
from compogen.support.errors import CompogenError

Normalisation = tuple[tuple[float, ...], tuple[float, ...]]  # each channel's mean and standard deviation

# The first releases hashed a model's weights in transformers' order. That is the order of these parts of the names in
# its files: as listed, or with a layer's attention first and its norms later. Weights with other names are not used.
PARTS = """embeddings embedder cls_token class_embedding mask_token position_embeddings register_tokens patch_embeddings
patch_embedding position_embedding projection pre_layrnorm encoder stages layers shortcut layer convolution
normalization probe norm1 layer_norm1 attention self_attn query key value k_proj v_proj q_proj in_proj_weight
in_proj_bias out_proj layer_scale1 norm2 layer_norm2 layernorm post_layernorm head layernorm_before layernorm_after
intermediate output dense mlp fc1 fc2 weights_in weights_out layer_scale2 lambda1 weight bias running_mean running_var
num_batches_tracked"""
RANKS = {part: float(rank) for rank, part in enumerate(PARTS.split())}
LATER_NORMS = {"layer_norm1": RANKS["self_attn"] + 0.5} | {
    part: RANKS[part] + len(RANKS) for part in ("layer_norm2", "layernorm_before", "layernorm_after")
}
WRAPPER = re.compile(r"^(vit|ijepa|dinov2|dinov2_with_registers|resnet|vision_model)\.")


class Weights(NamedTuple):
    digest: Tensor  # uint8, for a run to store and for the keys of caches
    normalisation: Normalisation
    source: str  # a folder, or a Hub name with its commit
    trusted: bool

    @classmethod
    def of(cls, stored: Mapping[str, Tensor], normalisation: Normalisation, source: str, trusted: bool = False) -> Self:
        """Of a weight's name only its layer's number counts, and so neither renaming nor reordering changes it."""
        parts = sorted(
            (re.findall(r"\.(\d+)\.", f".{name}"), _hash([weight]).tolist())
            for name, weight in stored.items()
            if weight.is_floating_point()
        )
        return cls(_hash([torch.tensor(normalisation)], repr(parts).encode()), normalisation, source, trusted)

    def require(self, recorded: Tensor) -> None:
        """Refuse to go on, unless `recorded` is the digest that this or an earlier release gave these weights."""
        if recorded.tolist() == self.digest.tolist():
            return
        with reading(self.source):
            stored = {WRAPPER.sub("", name): weight for name, weight in read_weights(self.source, self.trusted).items()}
        for named, ranks in (stored, RANKS), (stored, RANKS | LATER_NORMS), (_gates_apart(stored), RANKS):
            earlier = _hash([*_in_order(named, ranks), torch.tensor(self.normalisation)])
            if recorded.tolist() == earlier.tolist():
                return
        raise CompogenError(
            f"The weights of {self.source} are not those that this run was trained on. Restore them, or name their "
            "commit on the Hub in the run's config.yaml, as in owner/model@commit."
        )


def _gates_apart(stored: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Transformers 5 holds the first layer of a gated MLP as two."""
    return {
        name.replace("weights_in", f"fc{number}"): half
        for name, weight in stored.items()
        for number, half in enumerate(weight.chunk(2) if "weights_in" in name else [weight], start=1)
    }


def _in_order(stored: Mapping[str, Tensor], ranks: Mapping[str, float]) -> list[Tensor]:
    places = {
        name: [int(part) if part.isdigit() else ranks.get(part, -1) for part in name.split(".")] for name in stored
    }
    return [stored[name] for name in sorted(stored, key=places.__getitem__) if -1 not in places[name]]


def _hash(weights: Iterable[Tensor], start: bytes = b"") -> Tensor:
    digest = hashlib.sha256(start)
    for weight in weights:
        digest.update((weight.float() if weight.is_floating_point() else weight).contiguous().numpy().data)
    return torch.tensor(list(digest.digest()), dtype=torch.uint8)
