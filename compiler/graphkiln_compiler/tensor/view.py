"""A strided window on a buffer."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from graphkiln_compiler.ir.builder import Builder
from graphkiln_compiler.ir.expressions import Load
from graphkiln_compiler.ir.index import ONE, ZERO, Index, product
from graphkiln_compiler.ir.statements import Matrix
from graphkiln_compiler.ir.types import Buffer, DType


@dataclass(frozen=True)
class View:
    buffer: Buffer
    shape: tuple[Index, ...]
    strides: tuple[Index, ...]
    offset: Index = ZERO

    @property
    def dtype(self) -> DType:
        return self.buffer.dtype

    def __getitem__(self, position: Sequence[Index]) -> Load:
        flat = self.offset
        for at, stride in zip(position, self.strides, strict=True):
            flat += at * stride
        return Load(self.buffer, flat)

    def broadcast(self, shape: Sequence[Index]) -> View:
        """As NumPy's `broadcast_to`. Only a literal 1 stretches."""
        kept = (ZERO if size == ONE else stride for size, stride in zip(self.shape, self.strides, strict=True))
        return replace(self, shape=tuple(shape), strides=(*[ZERO] * (len(shape) - len(self.shape)), *kept))

    def permute(self, axes: Sequence[int]) -> View:
        return replace(self, shape=tuple(self.shape[a] for a in axes), strides=tuple(self.strides[a] for a in axes))

    def unsqueeze(self, axes: Sequence[int]) -> View:
        """Inserts axes of size 1, at these positions of the result."""
        shape, strides = list(self.shape), list(self.strides)
        for axis in sorted(axes):
            shape.insert(axis, ONE)
            strides.insert(axis, ZERO)
        return replace(self, shape=tuple(shape), strides=tuple(strides))


def dense(buffer: Buffer, shape: Sequence[Index]) -> View:
    return View(buffer, tuple(shape), tuple(product(shape[axis + 1 :]) for axis in range(len(shape))))


def matrix_view(x: Matrix, rows: Index, columns: Index) -> View:
    return View(x.buffer, (rows, columns), (x.row_stride, x.column_stride), x.offset)


def temporary(b: Builder, dtype: DType, shape: Sequence[Index]) -> View:
    return dense(b.alloc(dtype, product(shape)), shape)
