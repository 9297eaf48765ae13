import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import torch

from compogen.support.errors import CompogenError


def choose_device(name: str = "auto") -> torch.device:
    """`auto` is CUDA where present, then MPS, then the CPU."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    try:
        device = torch.device(name)
        torch.empty(1, device=device)
    except (RuntimeError, AssertionError, ImportError, TypeError) as error:
        cause = str(error).splitlines()[0]
        raise CompogenError(f"The device {name!r} cannot be used here ({cause}). Try --device cpu.") from error
    return device


def mixed_precision(device: torch.device, kind: torch.dtype = torch.bfloat16) -> AbstractContextManager[object]:
    """Half-precision products on float32 weights, on a CUDA card that has them, unless `COMPOGEN_FLOAT32=1`.

    Never on a CPU: many emulate bfloat16, hundreds of times slower.
    """
    if device.type != "cuda" or os.environ.get("COMPOGEN_FLOAT32") == "1":
        return nullcontext()
    has_them = kind == torch.float16 or torch.cuda.get_device_capability(device) >= (8, 0)
    # A weight that was cached under `no_grad` would get no gradient from its later uses.
    return torch.autocast("cuda", kind, has_them, False)


@contextmanager
def without_cudnn() -> Iterator[None]:
    """For small convolutions on many shapes. cuDNN plans anew for each, which takes longer than all else."""
    was_enabled, torch.backends.cudnn.enabled = torch.backends.cudnn.enabled, False
    try:
        yield
    finally:
        torch.backends.cudnn.enabled = was_enabled


def batch_factor(device: torch.device) -> int:
    """How many of a CPU's inference batches the device should take at once: one for each 4 GiB of a card, up to 16."""
    if device.type != "cuda":
        return 1
    return max(1, min(16, torch.cuda.get_device_properties(device).total_memory // 2**32))
