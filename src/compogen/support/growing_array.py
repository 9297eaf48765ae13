"""An .npy file that is appended to. It is never mapped, since a full disk kills a process that writes through a map."""

import hashlib
import io
import os
from collections.abc import Sequence
from typing import BinaryIO

import numpy as np


def npy_header(dtype: np.dtype, shape: Sequence[int]) -> bytes:
    """NumPy pads it, so that the first axis can grow in place."""
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": dtype.str, "fortran_order": False, "shape": tuple(shape)})
    return header.getvalue()


class GrowingArray:
    def __init__(self, file: BinaryIO, like: np.ndarray) -> None:
        self.file, self.dtype, self.shape = file, like.dtype, [0, *like.shape[1:]]
        self.digest = hashlib.sha256()  # of the rows
        file.write(npy_header(self.dtype, self.shape))

    def append(self, rows: np.ndarray) -> None:
        if list(rows.shape[1:]) != self.shape[1:] or rows.dtype != self.dtype:
            raise ValueError(f"expected rows of {self.dtype}{self.shape[1:]}, got {rows.dtype}{list(rows.shape[1:])}")
        content = rows.tobytes()
        self.file.write(content)
        self.digest.update(content)
        self.shape[0] += len(rows)

    def finish(self) -> None:
        self.file.seek(0)
        self.file.write(npy_header(self.dtype, self.shape))
        self.file.seek(0, os.SEEK_END)
        self.file.flush()
        os.fsync(self.file.fileno())  # or a machine that stops could leave a whole-looking array of zeros
