"""Lower bounds on the memory that training takes, found before it is taken. They know no model."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from weakref import WeakValueDictionary

import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_parameter_registration_hook

from compogen.support.capacity import memory_limit, require_memory
from compogen.training.batches import Batches

COPIES = 4  # of a trained weight: itself, its gradient and Adam's two moments
REHEARSED = 2, 4  # batch sizes. A contrastive loss needs two items.
SMALL_BATCH = 8  # is hardly more than its rehearsal


def _held(weight: Tensor) -> int:
    return weight.nbytes * (COPIES if weight.requires_grad else 1)


@contextmanager
def weighing() -> Iterator[None]:
    """Stop building a model as soon as it is too large to train. torch registers a weight before it fills it."""
    alive, limit = WeakValueDictionary[int, Tensor](), memory_limit()

    def weigh(module: nn.Module, name: str, weight: Tensor | None) -> None:
        if weight is not None and not weight.is_meta and not hasattr(module, name):  # or it is a pretrained one
            alive[id(weight)] = weight
            require_memory("Training a model of this size", sum(map(_held, alive.values())), limit=limit)

    with register_module_parameter_registration_hook(weigh):
        yield


def require_step_fits(model: nn.Module, loss: Callable[[], object], batches: Batches[Any], title: str) -> None:
    """Extrapolate from two small batches what autograd keeps. The model and the random state are left as they were."""
    if (size := batches.size) <= SMALL_BATCH:
        return
    buffers = [(buffer, buffer.clone()) for buffer in model.buffers()]
    try:
        with torch.random.fork_rng(devices=[]):
            kept = []
            for batches.size in REHEARSED:
                kept.append(_kept_for_backward(loss))
    finally:
        batches.size = size
        for buffer, before in buffers:
            buffer.detach().copy_(before)
    each = (kept[1] - kept[0]) / (REHEARSED[1] - REHEARSED[0])
    require_memory(f"A batch of {size:,} in {title}", sum(map(_held, model.parameters())) + size * each)


def _kept_for_backward(loss: Callable[[], object]) -> int:
    kept: dict[int, torch.UntypedStorage] = {}  # held, so that no address is used twice

    def note(tensor: Tensor) -> Tensor:
        if tensor.layout == torch.strided:
            kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()
        return tensor.detach()

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        loss()
    return sum(storage.nbytes() for storage in kept.values())
