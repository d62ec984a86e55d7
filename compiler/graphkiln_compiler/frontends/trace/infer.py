"""A node, and the rules for its shape and dtype. None stands for what an earlier problem has left unknown."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TypeAlias

from graphkiln_compiler.frontends.trace import ops
from graphkiln_compiler.frontends.trace.fields import DTYPE_NAMES, Fields, Size, quote
from graphkiln_compiler.ir.expressions import Const
from graphkiln_compiler.ir.types import DType

Shape: TypeAlias = tuple[Size, Size]

MAX_ELEMENTS = 2**60  # so that a count of bytes fits an int64
_AXES = ("rows", "cols")


@dataclass(eq=False, repr=False, slots=True)
class Node:
    operation: ops.Operation | None = None
    name: str = ""
    operands: list[Node] = field(default_factory=list)
    scalars: list[Const] = field(default_factory=list)
    target: Node | None = None  # of an in-place write
    root: Node | None = None  # where following the targets ends
    is_flagged: bool = False
    shape: Shape | None = None
    dtype: DType | None = None


def _show(shape: Shape) -> str:
    return "(" + ", ".join(quote(size).strip('"') for size in shape) + ")"


def _stretches(small: Shape, large: Shape) -> bool:
    return small[0] in (1, large[0]) and small[1] in (1, large[1])


def infer_shape(node: Node, fields: Fields, symbols: set[str], operands_known: bool) -> Shape | None:
    stated = [fields.size(key, required=node.operation is ops.INPUT) for key in _AXES]
    shapes = [x.shape for x in node.operands if x.shape]
    if node.operation is ops.INPUT:
        rows, cols = stated
        shape = (rows, cols) if rows and cols else None
    elif not operands_known or len(shapes) < len(node.operands):
        return None
    elif node.operation is ops.COPY:
        shape = _destination(node, fields, stated, symbols)
    else:
        shape = _follow(node, fields, shapes)
    if shape is None:
        return None
    for key, said, size in zip(_AXES, stated, shape, strict=True):
        if said not in (None, size):
            fields.report(key, f"{key} is stated as {quote(said)}, but the node's shape is {_show(shape)}")
            return None
    if node.target and node.target.shape not in (None, shape):
        message = f"a value of shape {_show(shape)} cannot be written over {quote(node.target.name)}"
        fields.report("inplace_target_slot", f"{message}, whose shape is {_show(node.target.shape or shape)}")
        return None
    least_rows, least_cols = (size if isinstance(size, int) else 1 for size in shape)
    if least_rows * least_cols > MAX_ELEMENTS:
        fields.report("rows", f"a shape of {_show(shape)} has more than the limit of 2^60 elements")
        return None
    return shape


def _follow(node: Node, fields: Fields, shapes: list[Shape]) -> Shape | None:
    """The shape that the operands give."""
    assert node.operation
    rule, (rows, cols) = node.operation.shape, shapes[0]
    if rule in ("row", "transposed"):
        return (rows, 1) if rule == "row" else (cols, rows)
    if rule == "product":
        if cols == shapes[1][0]:
            return rows, shapes[1][1]
        fields.report("inputs", f"the inner sizes of {_show(shapes[0])} and {_show(shapes[1])} differ")
        return None
    for position, other in enumerate(shapes[1:], 1):
        before = rows, cols
        if rule == "broadcast":
            rows, cols = other[0] if rows == 1 else rows, other[1] if cols == 1 else cols
        if not _stretches(other, (rows, cols)):
            relation = "with" if rule == "broadcast" else "to"
            message = f"{quote(node.operands[position].name)}, of shape {_show(other)}, does not broadcast"
            fields.report(f"inputs/{position}", f"{message} {relation} {_show(before)}")
            return None
    return rows, cols


def _destination(node: Node, fields: Fields, stated: list[Size | None], symbols: set[str]) -> Shape | None:
    source = node.operands[0].shape
    shape = node.target.shape if node.target else source
    if not source or not shape:
        return None
    for key, said in zip(_AXES, stated, strict=True):
        if said is None and fields.has(key):
            return None
        if isinstance(said, str) and said not in symbols:
            fields.report(key, f"the symbol {quote(said)} is on no Input, so no run could give it a value")
            return None
    if not node.target:
        shape = stated[0] or shape[0], stated[1] or shape[1]
    if _stretches(source, shape):
        return shape
    fields.report("inputs/0", f"the shape {_show(source)} does not broadcast to the destination's, {_show(shape)}")
    return None


def infer_dtype(node: Node, fields: Fields) -> DType | None:
    required = node.operation is ops.INPUT or node.operation is ops.CAST
    stated = fields.dtype(required)
    if node.target:
        dtype = node.target.dtype
    elif required or (node.operation is ops.COPY and fields.has("dtype")):
        return stated
    elif node.operation is None or node.shape is None:
        return None
    else:
        candidates = node.operands[1:] if node.operation is ops.WHERE else node.operands
        full = [] if node.operation.shape == "product" else [x for x in candidates if x.shape == node.shape]
        dtype = (full or candidates)[0].dtype
    if dtype and stated not in (None, dtype):
        origin = "its target's" if node.target else "the inferred one"
        fields.report("dtype", f"dtype is stated as {quote(fields.raw['dtype'])}, but {origin} is {DTYPE_NAMES[dtype]}")
        return None
    return dtype
