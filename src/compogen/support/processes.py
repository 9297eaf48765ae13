"""One job on several processes. All run the same code, and must make these calls in the same order.

Outside `together`, and wherever there is only one process, each function here does what a lone process would.
"""

import atexit
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from datetime import timedelta
from functools import cache, partial
from itertools import islice
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor, distributed, nn
from torch.utils._pytree import tree_map_only

from compogen.support.errors import CompogenError, require
from compogen.support.progress import is_follower, launched_processes

T = TypeVar("T")
Item = TypeVar("Item")
RESULTS_AT_ONCE = 32
# The first process may calibrate or score for hours while the others wait. One that dies is noticed at once.
LONGEST_WAIT = timedelta(days=7)


class Team(NamedTuple):
    rank: int
    size: int
    messages: Any  # a group on the hosts, so that a message never waits for a card


ALONE = Team(0, 1, None)
_team = ContextVar("team", default=ALONE)


def team() -> Team:
    return _team.get()


@contextmanager
def holding(variable: ContextVar[T], value: T) -> Iterator[None]:
    """Give `variable` this value inside the block."""
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


@cache
def _join(on_cpu: bool) -> Team:
    state = require("accelerate", "cluster", "A run on several processes").PartialState(cpu=on_cpu)
    if state.num_processes != launched_processes() or (state.device.type == "cpu") != on_cpu:
        raise CompogenError(
            f"{launched_processes()} processes were launched, and accelerate has joined {state.num_processes} "
            f"on {state.device.type}. Start them with `accelerate launch`, and use one --device throughout."
        )
    atexit.register(state.destroy_process_group)
    if is_follower() and "compogen.cli.main" in sys.modules:  # a user's own program keeps its output
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    return Team(state.process_index, state.num_processes, distributed.new_group(backend="gloo", timeout=LONGEST_WAIT))


@contextmanager
def together(device: str) -> Iterator[str]:
    """Work with any processes that were launched with this one, and yield the name of this one's device."""
    if launched_processes() == 1:
        yield device
        return
    if device not in ("auto", "cpu", "cuda"):
        raise CompogenError(f"Several processes cannot share the device {device!r}. Use --device auto, cpu or cuda.")
    on_cpu = device == "cpu" or not torch.cuda.is_available()
    with holding(_team, _join(on_cpu)):
        yield device if device != "auto" else "cpu" if on_cpu else "cuda"


@contextmanager
def communicating() -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError:
        raise
    except RuntimeError as error:
        cause = str(error).strip().partition("\n")[0]
        raise CompogenError(f"Another process has stopped. Run the same command to continue. ({cause})") from error


def from_each(value: T) -> list[T]:
    """Every process's value, in their order."""
    values = [value] * team().size
    if len(values) > 1:
        with communicating():
            distributed.all_gather_object(values, value, team().messages)
    return values


def divided_map(work: Callable[[Iterable[Item]], Iterator[T]], items: Iterable[Item]) -> Iterator[T]:
    """`work` gives a small result for each item. Each process does its share, and all get all results, in order."""
    if team().size == 1:
        yield from work(items)
        return
    own = work(islice(items, team().rank, None, team().size))
    while any(parts := from_each(list(islice(own, RESULTS_AT_ONCE)))):
        yield from (part[place] for place in range(len(parts[0])) for part in parts if place < len(part))


def in_any(flag: bool) -> bool:
    if team().size == 1:
        return flag
    count = torch.tensor(int(flag))
    with communicating():
        distributed.all_reduce(count, group=team().messages)
    return bool(count)


def by_first(work: Callable[..., T], *arguments: Any) -> T:
    """Have the first process do `work` alone, and give its result or its failure to all. Every write goes so."""
    if team().size == 1:
        return work(*arguments)
    result = None
    if team().rank == 0:
        try:
            with holding(_team, ALONE):
                result = work(*arguments)
        except Exception as error:
            _from_first((None, str(error)))
            raise
    result, failure = _from_first((result, None))
    if failure is not None:
        raise CompogenError(f"The first process has stopped. {failure}")
    return result


def _from_first(message: Any) -> Any:
    box = [message]
    with communicating():
        distributed.broadcast_object_list(box, 0, team().messages)
    return box[0]


# A batch divided between processes, so that the mean of their gradients is that of one process on all of it. All
# processes hold the same random state. Each draws the whole batch, and keeps its share. A loss that is a mean over
# items then needs nothing more. Where items meet, it takes them `gathered`. With one process, these functions do
# nothing.
Batched = TypeVar("Batched")  # a tensor [item, ...], or nested tuples of them
_shares = ContextVar("shares", default=1)


def share_count() -> int:
    return _shares.get()


def divided(items: int | None) -> AbstractContextManager[None]:
    """Divide a batch of so many items if that is even. Otherwise each process takes all of it."""
    return holding(_shares, team().size if items and items % team().size == 0 else 1)


def own_share(whole: Batched) -> Batched:
    if share_count() == 1:
        return whole
    return tree_map_only(Tensor, lambda part: part.chunk(share_count())[team().rank], whole)


def gathered(share: Batched) -> Batched:
    """The whole batch. Gradients flow back to the process that each item came from."""
    return share if share_count() == 1 else tree_map_only(Tensor, _Gather.apply, share)


def normal_like(share: Tensor) -> Tensor:
    """This share of the noise that `randn_like` would draw for the whole batch."""
    return own_share(torch.randn_like(share if share_count() == 1 else torch.cat([share] * share_count())))


class _Gather(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, share: Tensor) -> Tensor:
        share = share.contiguous()
        shares = [torch.empty_like(share) for _ in range(share_count())]
        with communicating():
            distributed.all_gather(shares, share)
        return torch.cat(shares)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        total = gradient.clone(memory_format=torch.contiguous_format)
        with communicating():
            distributed.all_reduce(total)
        return total.chunk(distributed.get_world_size())[distributed.get_rank()]


def average(tensors: Sequence[Tensor]) -> None:
    """Replace each by its mean over the processes, with one exchange for all."""
    if team().size == 1 or not tensors:
        return
    flat = torch.cat([part.flatten() for part in tensors])
    with communicating():
        distributed.all_reduce(flat)
    for part, mean in zip(tensors, flat.div_(team().size).split([part.numel() for part in tensors]), strict=True):
        part.copy_(mean.view_as(part))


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
