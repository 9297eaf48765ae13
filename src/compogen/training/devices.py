import torch

from compogen.support.errors import CompogenError


def choose_device(name: str = "auto") -> torch.device:
    """`auto` is CUDA where present, then MPS, then the CPU."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    try:
        device = torch.device(name)
        torch.empty(1, device=device)
    except (RuntimeError, AssertionError, ImportError) as error:
        cause = str(error).splitlines()[0]
        raise CompogenError(f"The device {name!r} cannot be used here ({cause}). Try --device cpu.") from error
    return device
