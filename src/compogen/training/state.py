"""Stopping a training, and all that it needs to go on, stored as plain tensors and JSON."""

import json
import signal
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from compogen.support.errors import CompogenError
from compogen.support.processes import by_first
from compogen.support.progress import say
from compogen.support.tensor_files import DamagedTensors, load_checked, save_checked


def write_tensors(path: Path, tensors: Mapping[str, Tensor], notes: dict[str, str] | None = None) -> None:
    by_first(save_checked, path, tensors, notes)


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    try:
        return load_checked(path)[:2]
    except (DamagedTensors, OSError) as error:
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
    """The save before the last is kept too, in case the last is damaged."""

    path: Path
    on_save: Callable[[list[dict[str, float]]], None] | None = None  # given the log so far

    @property
    def earlier(self) -> Path:
        return self.path.with_name(f"earlier-{self.path.name}")

    def remove(self) -> None:
        for path in self.earlier, self.path:
            path.unlink(missing_ok=True)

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
        by_first(self._write, tensors, {"step": str(step), "log": json.dumps(log)})

    def _write(self, tensors: dict[str, Tensor], notes: dict[str, str]) -> None:
        with suppress(FileNotFoundError):
            self.path.replace(self.earlier)
        save_checked(self.path, tensors, notes)

    def _read(self) -> tuple[Path, dict[str, Tensor], dict[str, str]] | None:
        for path in filter(Path.exists, (self.path, self.earlier)):
            try:
                return path, *load_checked(path)[:2]
            except DamagedTensors as error:
                path.unlink()  # or the next save would keep it in place of a sound one
                back = "the checkpoint before it" if self.earlier.exists() else "the start of its stage"
                say(f"{path} is damaged ({error}). Training goes on from {back}.")
        return None

    def restore(self, model: nn.Module, optimisers: list[Optimizer]) -> tuple[int, list[dict[str, float]]]:
        """The steps done and their log; none where nothing sound was saved."""
        if (saved := by_first(self._read)) is None:
            return 0, []
        path, tensors, notes = saved
        try:
            self._load(model, optimisers, tensors)
            return int(notes["step"]), json.loads(notes["log"])
        except (KeyError, RuntimeError, TypeError, ValueError) as error:
            raise CompogenError(
                f"{path} is damaged, or is not a checkpoint of this model. Restore it, or remove it. {error!r}"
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


@contextmanager
def deferred_interrupts(enabled: bool) -> Iterator[threading.Event]:
    """Turn Ctrl-C and SIGTERM into an event, so that the caller can finish its step and save.

    One that the caller did not act on becomes a `KeyboardInterrupt` after the block. A second Ctrl-C does not wait.
    """
    interrupted, received = threading.Event(), set[int]()
    if not enabled or threading.current_thread() is not threading.main_thread():
        yield interrupted
        return

    def note(kind: int, _: object) -> None:
        if kind == signal.SIGINT and kind in received:
            raise KeyboardInterrupt
        received.add(kind)
        interrupted.set()

    previous = {kind: signal.signal(kind, note) for kind in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield interrupted
    finally:
        for kind, handler in previous.items():
            signal.signal(kind, handler)
    if interrupted.is_set():
        raise KeyboardInterrupt
