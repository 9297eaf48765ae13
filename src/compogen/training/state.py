"""Everything that a stopped training needs to go on, stored as plain tensors and JSON."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn
from torch.optim import Optimizer

from compogen.support.errors import CompogenError
from compogen.support.files import write_atomically
from compogen.support.processes import by_first


def write_tensors(path: Path, tensors: Mapping[str, Tensor], notes: dict[str, str] | None = None) -> None:
    def write() -> None:
        # Copies, since safetensors refuses a weight that two modules share.
        copies = {name: part.detach().to("cpu", copy=True).contiguous() for name, part in tensors.items()}
        write_atomically(path, save(copies, notes))

    by_first(write)


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    try:
        with safe_open(path, framework="pt") as file:
            names = file.keys()
            return {name: file.get_tensor(name).clone() for name in names}, file.metadata() or {}
    except (SafetensorError, OSError) as error:
        raise CompogenError(f"{path} is damaged ({error}). Restore it, or remove it to redo that stage.") from error


def under(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The tensors whose names start with `prefix`, named without it."""
    return {name.removeprefix(prefix): part for name, part in tensors.items() if name.startswith(prefix)}


@contextmanager
def seeded(seed: int, device: torch.device | None = None) -> Iterator[None]:
    """Seed torch's global generator inside the block, and give the caller's state back after it."""
    with torch.random.fork_rng(devices=[device] if device is not None and device.type == "cuda" else []):
        torch.manual_seed(seed)
        yield


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    on_save: Callable[[list[dict[str, float]]], None] | None = None  # given the log so far

    def save(self, model: nn.Module, optimisers: list[Optimizer], step: int, log: list[dict[str, float]]) -> None:
        tensors = {f"model/{name}": part for name, part in model.state_dict().items()}
        for number, optimiser in enumerate(optimisers):
            for index, moments in optimiser.state_dict()["state"].items():
                tensors |= {f"optimiser/{number}/{index}/{name}": part for name, part in moments.items()}
        tensors["random"] = torch.get_rng_state()
        if (weight := next(model.parameters())).is_cuda:
            tensors["random-cuda"] = torch.cuda.get_rng_state(weight.device)
        if self.on_save:  # first, since nothing is saved again after the last step's checkpoint
            self.on_save(log)
        write_tensors(self.path, tensors, {"step": str(step), "log": json.dumps(log)})

    def restore(self, model: nn.Module, optimisers: list[Optimizer]) -> tuple[int, list[dict[str, float]]]:
        """The steps done and their log; none where nothing was saved."""
        if not by_first(self.path.exists):
            return 0, []
        tensors, notes = by_first(read_tensors, self.path)
        try:
            self._load(model, optimisers, tensors)
            return int(notes["step"]), json.loads(notes["log"])
        except (KeyError, RuntimeError, TypeError, ValueError) as error:
            raise CompogenError(
                f"{self.path} is damaged, or is not a checkpoint of this model. Restore it, or remove it to redo "
                f"that stage. {error!r}"
            ) from error

    @staticmethod
    def _load(model: nn.Module, optimisers: list[Optimizer], tensors: dict[str, Tensor]) -> None:
        model.load_state_dict(under("model/", tensors))
        for number, optimiser in enumerate(optimisers):
            state = optimiser.state_dict()
            indices = state["param_groups"][0]["params"]
            moments = {index: under(f"optimiser/{number}/{index}/", tensors) for index in indices}
            optimiser.load_state_dict(state | {"state": {index: part for index, part in moments.items() if part}})
        torch.set_rng_state(tensors["random"])
        if "random-cuda" in tensors and (weight := next(model.parameters())).is_cuda:
            torch.cuda.set_rng_state(tensors["random-cuda"], weight.device)
