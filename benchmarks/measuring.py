"""Time, peak memory and arithmetic of a piece of work."""

import ctypes
import gc
import os
import platform
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import flop_registry

from compogen.training.capture import REHEARSALS

Work = Callable[[], object]
LEAST_SECONDS = 1.0


@dataclass(frozen=True)
class Measured:
    seconds: float
    memory: float | None = None  # peak bytes: of the whole process on a CPU, of torch's reserve on a card
    operations: float | None = None  # in matrix products and convolutions

    def times(self, factor: float) -> "Measured":
        """The same work repeated."""
        return Measured(self.seconds * factor, self.memory, self.operations and self.operations * factor)


@dataclass(frozen=True)
class Comparison:
    ours: Measured
    plain: Measured
    note: str
    fault: str | None = None  # a condition of the comparison that does not hold

    @property
    def ratio(self) -> float | None:
        return None if self.fault else self.plain.seconds / self.ours.seconds


def clock(device: torch.device) -> float:
    """The time, once the device has done all that it was given."""
    if device.type != "cpu":
        torch.accelerator.synchronize(device)
    return time.perf_counter()


def seconds_per_call(work: Work, device: torch.device) -> float:
    calls, started = 0, clock(device)
    while not calls or clock(device) - started < LEAST_SECONDS:
        for _ in range(more := max(1, calls // 2)):
            work()
        calls += more
    return (clock(device) - started) / calls


class _Counter(TorchDispatchMode):
    """torch's own counter cannot follow `autograd.grad`."""

    operations = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if formula := flop_registry.get(func.overloadpacket):
            self.operations += formula(*args, **(kwargs or {}), out_val=result)
        return result


def measure(work: Work, device: torch.device, sample: tuple[Work, float] | None = None) -> Measured:
    """Warm up while counting operations, then time. Long work warms up on a `sample` that is so many times smaller."""
    _forget_peak(device)
    small, factor = sample or (work, 1)
    with mock.patch.dict(os.environ, COMPOGEN_EAGER="1"), _Counter() as counter:
        small()
    for _ in range(REHEARSALS + 1 if device.type == "cuda" else 0):
        work()
    return Measured(seconds_per_call(work, device), peak_memory(device), factor * counter.operations)


def process_memory(field: str, process: int | str = "self") -> int | None:
    """Bytes, from Linux's status of a process."""
    with suppress(OSError):
        for line in Path(f"/proc/{process}/status").read_text().splitlines():
            if line.startswith(f"{field}:"):
                return 1024 * int(line.split()[1])
    return None


def _forget_peak(device: torch.device) -> None:
    gc.collect()
    if device.type == "cuda":
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats(device)
    with suppress(OSError, AttributeError):  # without glibc and Linux, there is no peak to report either
        ctypes.CDLL("libc.so.6").malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")


def peak_memory(device: torch.device) -> int | None:
    if device.type == "cuda":
        return torch.cuda.max_memory_reserved(device)
    return process_memory("VmHWM") if device.type == "cpu" else None


def hardware(device: torch.device) -> str:
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else f"{device}, {platform.machine()}"
    return f"{name}, {torch.get_num_threads()} threads, torch {torch.__version__}"


def product_rate(device: torch.device) -> float:
    """Operations a second in a large matrix product: of bfloat16 on CUDA, and of float32 elsewhere."""
    side, kind = (8192, torch.bfloat16) if device.type == "cuda" else (1536, torch.float32)
    first, second, out = torch.randn(3, side, side, device=device, dtype=kind)
    torch.mm(first, second, out=out)
    return 2 * side**3 / seconds_per_call(lambda: torch.mm(first, second, out=out), device)
