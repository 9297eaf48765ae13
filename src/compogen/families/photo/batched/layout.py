"""Pictures of different shapes in one tensor. Each keeps its own grid, and what pads it takes no part."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import torch
from torch import Tensor

from compogen.families.photo.backbone import Grid


class Layout:
    """A picture's cells are either listed row by row, [picture, cell], or framed, [picture, any, row, column]."""

    def __init__(self, grids: Sequence[Grid], device: torch.device) -> None:
        self.grids, self.frame = grids, _frame(grids)
        self._rows, self._columns = torch.tensor(grids, device=device).T[..., None]
        self._cells = torch.arange(max(rows * columns for rows, columns in grids), device=device)
        self.counts = self._rows * self._columns  # [picture, 1]
        self.real = self._cells < self.counts

    def finer(self, factor: int) -> "Layout":
        return Layout([(factor * rows, factor * columns) for rows, columns in self.grids], self._cells.device)

    def mean(self, values: Tensor) -> Tensor:
        """[picture, 1, dim] of [picture, cell, dim]."""
        return (values * self.real[..., None]).sum(dim=1, keepdim=True) / self.counts[..., None]

    @cached_property
    def border(self) -> Tensor:
        row, column = self._places
        return self.real & ((row == 0) | (row == self._rows - 1) | (column == 0) | (column == self._columns - 1))

    @cached_property
    def touching(self) -> Tensor:
        """Bool [picture, cell, cell]. A cell touches itself."""
        row, column = ((part[:, None] - part[..., None]).abs() <= 1 for part in map(Tensor.int, self._places))
        return row & column & self.real[:, None] & self.real[..., None]

    @cached_property
    def inside(self) -> Tensor:
        """Bool [picture, 1, row, column]."""
        row, column = self._axes
        return ((row < self._rows)[..., None] & (column < self._columns)[:, None])[:, None]

    def framed(self, listed: Tensor) -> Tensor:
        """From [picture, any, cell]. Each picture's last row and column are repeated to fill the frame."""
        return _taken(listed, self._nearest[0]).unflatten(2, self.frame)

    def refilled(self, framed: Tensor) -> Tensor:
        """With those repeated anew."""
        return _taken(framed.flatten(2), self._nearest[1]).view_as(framed)

    def listed(self, framed: Tensor) -> Tensor:
        row, column = self._places
        return _taken(framed.flatten(2), (row * self.frame[1] + column) * self.real) * self.real[:, None]

    @cached_property
    def _places(self) -> tuple[Tensor, Tensor]:
        return self._cells // self._columns, self._cells % self._columns

    @cached_property
    def _axes(self) -> list[Tensor]:
        return [torch.arange(side, device=self._cells.device) for side in self.frame]

    @cached_property
    def _nearest(self) -> list[Tensor]:
        """For each place in the frame, the picture's nearest cell, in the list and in the frame."""
        row, column = self._axes[0].minimum(self._rows - 1), self._axes[1].minimum(self._columns - 1)
        return [((row * width)[..., None] + column[:, None]).flatten(1) for width in (self._columns, self.frame[1])]


def batches(grids: Sequence[Grid], room: int) -> Iterator[list[int]]:
    """Their places, with like shapes together. A picture takes the square of its batch's frame from `room`."""
    batch: list[int] = []
    frame = 0, 0
    for place in sorted(range(len(grids)), key=lambda place: grids[place][0] / grids[place][1]):
        frame = _frame([frame, grids[place]])
        if batch and (len(batch) + 1) * (frame[0] * frame[1]) ** 2 > room:
            yield batch
            batch, frame = [], grids[place]
        batch.append(place)
    yield batch


def _frame(grids: Sequence[Grid]) -> Grid:
    return max(rows for rows, _ in grids), max(columns for _, columns in grids)


def _taken(values: Tensor, places: Tensor) -> Tensor:
    return values.gather(2, places[:, None].expand(-1, values.shape[1], -1))
