"""One job on several processes. All run the same code, and must make these calls in the same order.

Outside `together`, and wherever there is only one process, each function here does what a lone process would.
"""

import atexit
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import timedelta
from functools import cache
from itertools import islice
from typing import Any, NamedTuple, TypeVar

import torch
from torch import distributed

from compogen.support.errors import CompogenError
from compogen.support.extras import require
from compogen.support.launch import is_follower, launched_processes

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
