"""CUDA graphs. A small model's step is hundreds of tiny kernels, and launching them takes longer than running them."""

import gc
import os
import pickle
import random
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import numpy as np
import torch

from compogen.support.progress import say
from compogen.support.registry import DECODERS, ENCODERS, OWN_FAMILIES

# Eager calls before the capture. They create what later calls reuse, such as an optimiser's moments.
REHEARSALS = 2
_told: set[str] = set()


class Graph:
    """Repeats one piece of work: on CUDA by replaying its recorded kernels, and elsewhere by calling it.

    A replay runs no Python, so the work must read and write the same tensors each time. Work that waits for the
    device, or draws random numbers on the host, is noticed and stays eager. State in Python objects cannot be
    noticed, so nothing is captured beside a user's families or parts. `COMPOGEN_EAGER` of 1 or 0 overrules that.
    """

    def __init__(self, device: torch.device, title: str, wanted: bool = True) -> None:
        self._title, self._calls = title, 0
        is_eager = os.environ.get("COMPOGEN_EAGER", "1" if OWN_FAMILIES or ENCODERS or DECODERS else "0") == "1"
        wanted = wanted and device.type == "cuda" and not is_eager
        self._stream = torch.cuda.Stream(device) if wanted and not torch.cuda.is_current_stream_capturing() else None
        self._recorded: torch.cuda.CUDAGraph | None = None

    @property
    def captured(self) -> bool:
        return self._recorded is not None

    def run(self, work: Callable[[], None]) -> None:
        """`work` must be the same in every call."""
        self._calls += 1
        if self._stream is not None and self._calls == REHEARSALS + 1:
            try:
                self._recorded = _record(work, self._stream)
            except RuntimeError as error:
                self._stay_eager(_cause(error))
        if self._recorded is not None:
            self._recorded.replay()
        elif self._stream is None:
            work()
        else:
            before = _host_generators()
            with _on(self._stream):
                work()
            if self._calls == REHEARSALS and _host_generators() != before:
                self._stay_eager("it draws random numbers on the host")

    def _stay_eager(self, cause: str) -> None:
        self._stream = None
        if (message := f"{self._title}: running without a CUDA graph, which is slower ({cause})") not in _told:
            _told.add(message)
            say(message)


def _cause(error: BaseException) -> str:
    """The first failure, and the last line outside torch that led to it."""
    while isinstance(error.__context__, RuntimeError):
        error = error.__context__
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if torch.__path__[0] not in frame.filename]
    return f"{frames[-1].filename}:{frames[-1].lineno}: " + str(error).strip().partition("\n")[0]


def _host_generators() -> tuple[object, ...]:
    return torch.get_rng_state().numpy().tobytes(), random.getstate(), pickle.dumps(np.random.get_state())


@contextmanager
def _on(stream: torch.cuda.Stream) -> Iterator[None]:
    """Run the block on `stream`, in order with the work before and after it."""
    current = torch.cuda.current_stream(stream.device)
    stream.wait_stream(current)
    try:
        with torch.cuda.stream(stream):
            yield
    finally:
        current.wait_stream(stream)


@contextmanager
def _undisturbed() -> Iterator[None]:
    """Make waiting for the device an exception, and free no other graph. Either would ruin a capture."""
    mode, collecting = torch.cuda.get_sync_debug_mode(), gc.isenabled()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # torch calls the mode a prototype, and remarks on an empty graph
        torch.cuda.set_sync_debug_mode("error")
        gc.disable()
        try:
            yield
        finally:
            torch.cuda.set_sync_debug_mode(mode)
            if collecting:
                gc.enable()


def _record(work: Callable[[], None], stream: torch.cuda.Stream) -> torch.cuda.CUDAGraph:
    """Recording runs no kernel, so a failure leaves every tensor as it was."""
    torch.cuda.empty_cache()  # a graph has memory of its own, and cannot reclaim the cache while it records
    graph, pool = torch.cuda.CUDAGraph(), torch.cuda.graph_pool_handle()
    with _on(stream), _undisturbed():
        graph.capture_begin(pool, capture_error_mode="thread_local")
        try:
            work()
        finally:
            try:
                graph.capture_end()
            except RuntimeError:
                _abandon(stream.device, pool)
                raise
    return graph


def _abandon(device: torch.device, pool: tuple[int, int]) -> None:
    """When CUDA itself aborts a capture, torch's allocator and random generator go on as if it were running."""
    with suppress(RuntimeError):
        torch._C._cuda_endAllocateToPool(device.index, pool)
    empty = torch.cuda.CUDAGraph()
    empty.capture_begin(capture_error_mode="thread_local")
    empty.capture_end()
