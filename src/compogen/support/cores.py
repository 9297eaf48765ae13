"""Leaves other programs the cores that they use.

Torch's threads wait for one another after every operation, so sharing a core makes a step five times as slow.
"""

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import psutil

SECONDS_BETWEEN_LOOKS = 0.5


def _others_seconds() -> float:
    """The processor time that all other programs have had."""
    times = psutil.cpu_times()
    return float(times.user + times.system - time.process_time())


class _Load:
    def __init__(self) -> None:
        self._when, self._seconds, self._cores = time.monotonic(), _others_seconds(), 0.0

    def __call__(self) -> float:
        """The cores that other programs have lately kept busy."""
        if (passed := time.monotonic() - self._when) > SECONDS_BETWEEN_LOOKS:
            before, self._when, self._seconds = self._seconds, time.monotonic(), _others_seconds()
            self._cores = (self._seconds - before) / passed
        return self._cores


load: Callable[[], float] = _Load()


@contextmanager
def sharing_cores() -> Iterator[Callable[[], None]]:
    """Yields a function to call between steps, which fits torch's threads to the cores that are free."""
    torch = sys.modules.get("torch")  # work that needs no torch must not import it
    if torch is None or "OMP_NUM_THREADS" in os.environ or (most := torch.get_num_threads()) == 1:
        yield lambda: None
        return

    def fit() -> None:
        if (threads := max(1, min(most, round((os.cpu_count() or most) - load())))) != torch.get_num_threads():
            torch.set_num_threads(threads)

    try:
        yield fit
    finally:
        torch.set_num_threads(most)
