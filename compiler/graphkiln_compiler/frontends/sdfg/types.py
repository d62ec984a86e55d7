"""The types of containers and memlets."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

from graphkiln_compiler.frontends.sdfg.problems import Invalid, Unsupported, field, quote
from graphkiln_compiler.frontends.sdfg.syntax import Term
from graphkiln_compiler.ir.types import BF16, BOOL, F16, F32, F64, I8, I16, I32, I64, U8, U16, U32, U64, DType

MAX_RANK = 32
MAX_MEMBERS = 256  # of a structure, counting those of the structures in it
PRIMITIVES = {1: BOOL, 2: I8, 3: I16, 4: I32, 5: I64, 7: U8, 8: U16, 9: U32, 10: U64}
PRIMITIVES |= {12: F16, 13: BF16, 14: F32, 15: F64}
_FOREIGN = {6: "int128", 11: "uint128", 16: "x87 80-bit float", 17: "binary128", 18: "PowerPC 128-bit float"}


@dataclass(frozen=True, slots=True)
class PointerType:
    pointee: Type | None  # None if opaque


@dataclass(frozen=True, slots=True)
class ArrayType:
    element: Type
    count: Term


@dataclass(frozen=True, slots=True)
class StructureType:
    name: str


@dataclass(frozen=True, slots=True)
class TensorType:
    dtype: DType
    shape: tuple[Term, ...]
    strides: tuple[Term, ...]
    offset: Term


@dataclass(frozen=True, slots=True)
class Structure:
    members: tuple[Type, ...]
    packed: bool


Type: TypeAlias = DType | PointerType | ArrayType | StructureType | TensorType


def primitive(number: int) -> DType:
    if number in _FOREIGN:
        raise Unsupported(f"the type {_FOREIGN[number]} (primitive_type {number}) is not supported")
    if number not in PRIMITIVES:
        raise Invalid("a value cannot be void" if number == 0 else f"primitive_type {quote(number)} is unknown")
    return PRIMITIVES[number]


def innermost(kind: Type) -> Type:
    """The element of an array, however deeply nested."""
    while isinstance(kind, ArrayType):
        kind = kind.element
    return kind


def describe(kind: Type) -> str:
    if isinstance(kind, StructureType):
        return f"structure {quote(kind.name)}"
    return kind.name if isinstance(kind, DType) else type(kind).__name__.removesuffix("Type").lower()


def read_type(raw: Any, term: Callable[[Any], Term], depth: int = 0) -> Type:
    kind = field(raw, "type", str)
    if kind == "scalar":
        return primitive(field(raw, "primitive_type", int))
    if depth > MAX_RANK:
        raise Unsupported(f"a type nests more than {MAX_RANK} deep")
    if kind == "pointer":
        pointee = raw.get("pointee_type")
        opaque = pointee is None or (type(pointee) is dict and pointee.get("primitive_type") == 0)
        return PointerType(None if opaque else read_type(pointee, term, depth + 1))
    if kind == "array":
        return ArrayType(read_type(field(raw, "element_type", dict), term, depth + 1), term(raw.get("num_elements")))
    if kind == "structure":
        return StructureType(field(raw, "name", str))
    if kind == "tensor" and depth == 0:
        return _read_tensor(raw, term)
    if kind == "function":
        raise Unsupported("functions outside the graph are not supported")
    raise Invalid(f"a type cannot be {quote(kind)} here")


def _read_tensor(raw: dict[str, Any], term: Callable[[Any], Term]) -> TensorType:
    dtype = read_type(field(raw, "element_type", dict), term, 1)
    shape, strides = field(raw, "shape", list), field(raw, "strides", list)
    if not isinstance(dtype, DType):
        raise Invalid(f"a tensor's elements must be scalars, not of {describe(dtype)} type")
    if len(shape) != len(strides):
        raise Invalid(f"a tensor has {len(shape)} sizes but {len(strides)} strides")
    if len(shape) > MAX_RANK:
        raise Unsupported(f"a tensor has more than {MAX_RANK} axes")
    return TensorType(dtype, tuple(map(term, shape)), tuple(map(term, strides)), term(raw.get("offset", "0")))


def check_storage(raw: dict[str, Any]) -> None:
    """Refuses what would give a container contents, or a home, that we would not."""
    storage = raw.get("storage_type", "CPU_Stack")
    place = storage if isinstance(storage, str) else field(storage, "value", str)
    if place not in ("CPU_Stack", "CPU_Heap"):
        raise Unsupported(f"storage in {quote(place)} is not supported")
    if isinstance(storage, dict) and storage.get("allocation"):
        raise Unsupported("managed allocation is not supported")
    if raw.get("initializer"):
        raise Unsupported("an initializer is not supported")
