"""Scalar types, and the variables and buffers that have them."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Final, Literal

import numpy as np


@dataclass(frozen=True, eq=False, repr=False)
class DType:
    name: str  # NumPy's
    kind: Literal["bool", "int", "uint", "float"]
    size: int  # bytes in memory

    def __repr__(self) -> str:
        return self.name

    @cached_property
    def bits(self) -> int:
        return 8 * self.size

    @cached_property
    def is_float(self) -> bool:
        return self.kind == "float"

    @cached_property
    def is_integer(self) -> bool:
        return self.kind in ("int", "uint")

    @cached_property
    def is_half(self) -> bool:
        """16-bit floats are stored, selected and cast; arithmetic on them is done in float32."""
        return self.kind == "float" and self.size == 2

    @cached_property
    def lowest(self) -> int:
        return -(1 << self.bits - 1) if self.kind == "int" else 0

    @cached_property
    def highest(self) -> int:
        return 1 if self.kind == "bool" else self.lowest + (1 << self.bits) - 1

    def wrap(self, value: int) -> int:
        return (value - self.lowest) % (1 << self.bits) + self.lowest


BOOL = DType("bool", "bool", 1)
I8, I16, I32, I64 = (DType(f"int{8 * size}", "int", size) for size in (1, 2, 4, 8))
U8, U16, U32, U64 = (DType(f"uint{8 * size}", "uint", size) for size in (1, 2, 4, 8))
F16, F32, F64 = (DType(f"float{8 * size}", "float", size) for size in (2, 4, 8))
BF16 = DType("bfloat16", "float", 2)
DTYPES = {t.name: t for t in (BOOL, I8, I16, I32, I64, U8, U16, U32, U64, F16, BF16, F32, F64)}
COMPLEX = {"complex64": F32, "complex128": F64}  # only arguments have these types; a kernel sees pairs of reals
ITEM_BYTES = {name: t.size for name, t in DTYPES.items()} | {name: 2 * part.size for name, part in COMPLEX.items()}


def numpy_type(dtype: DType) -> np.dtype[Any]:
    if dtype is not BF16:
        return np.dtype(dtype.name)
    import ml_dtypes  # it would take most of a worker's start

    found: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
    return found


_serials = itertools.count(1)


class Var:
    """A value that is assigned once. Only kernel parameters have names, so no other name can reach an artifact."""

    __slots__ = ("dtype", "name", "order")

    def __init__(self, dtype: DType = I64, name: str | None = None) -> None:
        self.dtype = dtype
        self.name = name
        self.order = next(_serials)

    def __repr__(self) -> str:
        return self.name or f"v{self.order}"


class Buffer:
    """Flat memory of one element type. Only kernel parameters have names.

    `length` is, for a parameter, the number of elements that the caller passed. Buffers that may be the same memory
    have one `family`, and only the run knows where a `pinned` one is; `passes.pointers` makes such buffers.
    """

    __slots__ = ("dtype", "family", "length", "name", "pinned")

    def __init__(
        self, dtype: DType, name: str | None = None, *, pins: Buffer | None = None, family: Buffer | None = None
    ) -> None:
        """With `pins`, it is the pinned buffer that takes that one's place."""
        self.dtype: Final = dtype
        self.name: Final = name
        self.length: Final[Var] = pins.length if pins else Var(I64, None if name is None else f"len({name})")
        self.family: Final[Buffer] = family or self
        self.pinned: Final = pins is not None

    def __repr__(self) -> str:
        return self.name or f"t{self.length.order}"
