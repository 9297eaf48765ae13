"""Makes the copies of a model in several processes act as one."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import torch
from torch import Tensor, nn

from compogen.support.processes import by_first, team
from compogen.support.shares import gathered, share_count

BatchNorm = nn.BatchNorm1d | nn.BatchNorm2d | nn.BatchNorm3d


@contextmanager
def as_one(model: nn.Module) -> Iterator[None]:
    """Start from the first process's weights, and normalise each batch as a whole."""
    if team().size == 1:
        yield
        return
    model.load_state_dict(by_first(lambda: {name: part.cpu() for name, part in model.state_dict().items()}))
    norms = [module for module in model.modules() if isinstance(module, BatchNorm)]
    for norm in norms:
        vars(norm)["forward"] = partial(_normalise_whole_batch, norm)
    try:
        yield
    finally:
        for norm in norms:
            del vars(norm)["forward"]


def _normalise_whole_batch(norm: BatchNorm, share: Tensor) -> Tensor:
    """`nn.SyncBatchNorm` does this too, and refuses CPUs."""
    if not norm.training or share_count() == 1:
        return type(norm).forward(norm, share)
    values = share.float().movedim(1, -1)
    moments = torch.stack(torch.var_mean(values, tuple(range(share.ndim - 1)), correction=0))
    variances, means = gathered(moments[None]).unbind(1)
    mean = means.mean(dim=0)
    variance = (variances + (means - mean).square()).mean(dim=0)
    if norm.track_running_stats:
        count = share_count() * share[:, 0].numel()
        batches = norm.get_buffer("num_batches_tracked").add_(1)
        momentum = 1 / int(batches) if norm.momentum is None else norm.momentum
        norm.get_buffer("running_mean").lerp_(mean.detach(), momentum)
        norm.get_buffer("running_var").lerp_(variance.detach() * count / (count - 1), momentum)
    values = (values - mean) * (variance + norm.eps).rsqrt()
    return (values * norm.weight + norm.bias if norm.affine else values).movedim(-1, 1).to(share.dtype)
