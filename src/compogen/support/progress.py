"""Progress with time left, on stderr: a bar on a terminal, and occasional lines in a log."""

import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import TypeVar

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from compogen.support.cores import sharing_cores

Item = TypeVar("Item")
SECONDS_BETWEEN_LINES = 15


def say(message: str) -> None:
    if not is_follower():
        print(message, file=sys.stderr, flush=True)


@contextmanager
def progress(title: str, total: int, done: int = 0) -> Iterator[Callable[[int], None]]:
    """Yield a function to call with each amount of work finished. Long work also makes room for other programs."""
    with _shown(title, total, done) as show, sharing_cores() as share:

        def advance(amount: int) -> None:
            show(amount)
            share()

        yield advance


@contextmanager
def _shown(title: str, total: int, done: int) -> Iterator[Callable[[int], None]]:
    console = Console(stderr=True)
    if console.is_terminal and not is_follower():
        columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn()
        with Progress(*columns, TimeRemainingColumn(elapsed_when_finished=True), console=console) as bar:
            task = bar.add_task(title, total=total, completed=done)
            yield lambda amount: bar.advance(task, amount)
        return

    started = last_line = time.monotonic()
    count = done

    def advance(amount: int) -> None:
        nonlocal count, last_line
        count += amount
        now = time.monotonic()
        if now - last_line >= SECONDS_BETWEEN_LINES and done < count < total:
            left = (now - started) * (total - count) / (count - done)
            say(f"{title}: {count}/{total}, {timedelta(seconds=round(left))} left")
            last_line = now

    yield advance
    say(f"{title}: done in {timedelta(seconds=round(time.monotonic() - started))}")


def with_progress(title: str, items: Iterable[Item], total: int) -> Iterator[Item]:
    """Each item counts as finished once the next is asked for."""
    with progress(title, total) as advance:
        for item in items:
            yield item
            advance(1)


# What `accelerate launch` or `torchrun` has told this process. It needs no torch.


def launched_processes() -> int:
    count = os.environ.get("WORLD_SIZE", "")
    return int(count) if count.isdecimal() and "RANK" in os.environ else 1


def is_follower() -> bool:
    """Whether this is one of several launched processes, and not the first. Followers print and write nothing."""
    return launched_processes() > 1 and os.environ["RANK"] != "0"
