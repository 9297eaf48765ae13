"""Random batches of stored arrays. On CUDA the data stays on the card if it fits, and is read ahead if not."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cached_property
from itertools import cycle
from typing import Generic, TypeVar

import numpy as np
import torch
from torch import Tensor

from compogen.support.processes import in_any, own_share

BatchT = TypeVar("BatchT")
# The most of a card's free memory that one array may take.
RESIDENT_SHARE = 0.3
UPLOAD_BYTES = 2**26
READERS = 4


class Rows:
    """The rows `indices` of an array that may be memory-mapped; with `length`, the run of rows that each begins.

    Indexing gives a tensor on `device`. An index on a CUDA card moves the rows there for good, if they fit.
    """

    def __init__(
        self, array: np.ndarray, device: torch.device, indices: np.ndarray | None = None, length: int | None = None
    ) -> None:
        self._array, self.device = array, device
        self._indices = np.arange(len(array)) if indices is None else indices
        self._run = np.array(0) if length is None else np.arange(length)

    def __len__(self) -> int:
        return len(self._indices)

    def read(self, index: np.ndarray) -> Tensor:
        """On the host."""
        return torch.from_numpy(np.asarray(self._array[np.add.outer(self._indices[index], self._run)]))

    @cached_property
    def resident(self) -> tuple[Tensor, Tensor] | None:
        """Each row once, on the card, and the places of `indices` among them."""
        if self.device.type != "cuda":
            return None
        wanted = np.add.outer(self._indices, self._run)
        distinct, row = np.unique(wanted), torch.from_numpy(np.array(self._array[0]))
        torch.cuda.empty_cache()
        if len(distinct) * row.nbytes > RESIDENT_SHARE * torch.cuda.mem_get_info(self.device)[0]:
            return None
        rows = torch.empty(len(distinct), *row.shape, dtype=row.dtype, device=self.device)
        at_once = max(1, UPLOAD_BYTES // max(1, row.nbytes))
        for first in range(0, len(distinct), at_once):
            rows[first : first + at_once] = torch.from_numpy(self._array[distinct[first : first + at_once]])
        return rows, torch.from_numpy(np.searchsorted(distinct, wanted)).to(self.device)

    def __getitem__(self, index: Tensor | np.ndarray) -> Tensor:
        if isinstance(index, Tensor) and index.is_cuda and self.resident is not None:
            rows, places = self.resident
            return rows[places[index]]
        return self.read(index.cpu().numpy() if isinstance(index, Tensor) else index).to(self.device)


class Batches(Generic[BatchT]):
    """Each call picks `size` places with torch's global generator, and gives `assemble(places, *their rows)`.

    Give it to `fit` as well as to the loss, so that data too large for the card is read ahead, and so that several
    processes each get their share of the places.
    """

    def __init__(self, arrays: Sequence[Rows], size: int, assemble: Callable[..., BatchT]) -> None:
        self._arrays, self.size, self._assemble = arrays, size, assemble
        self._count, self._device = len(arrays[0]), arrays[0].device
        # The host and the card have a generator each, and all processes must draw from the same one.
        self._resident = not in_any(any(rows.resident is None for rows in arrays))
        self._readers = ThreadPoolExecutor(READERS)
        self._ahead: deque[Future[list[Tensor]]] = deque()
        self._buffers: list[list[Tensor]] = []
        self._loaded: Iterator[list[Tensor]] | None = None

    def __call__(self) -> BatchT:
        if self._loaded is not None:
            return self._assemble(*next(self._loaded))
        places = self._pick(self._device if self._resident else "cpu")
        return self._assemble(places.to(self._device), *(rows[places] for rows in self._arrays))

    def load(self, count: int) -> None:
        """Put the next step's `count` batches where a captured step will find them, without waiting for the card."""
        if self._resident or self._device.type != "cuda":
            return
        while len(self._ahead) < count + READERS:
            self._ahead.append(self._readers.submit(self._read, self._pick("cpu")))
        for number in range(count):
            parts = self._ahead.popleft().result()
            if number == len(self._buffers):
                self._buffers.append([torch.empty_like(part, device=self._device) for part in parts])
            for buffer, part in zip(self._buffers[number], parts, strict=True):
                buffer.copy_(part.pin_memory(), non_blocking=True)
        self._loaded = cycle(self._buffers[:count])

    def _pick(self, device: torch.device | str) -> Tensor:
        return own_share(torch.randint(self._count, (self.size,), device=device))

    def _read(self, places: Tensor) -> list[Tensor]:
        return [places, *(rows.read(places.numpy()) for rows in self._arrays)]
