"""Finding places in a sorted vector."""

from graphkiln_compiler.graph.functions.elementwise import is_nan, minimum
from graphkiln_compiler.graph.primitives.indexing import gather
from graphkiln_compiler.graph.primitives.pointwise import where
from graphkiln_compiler.graph.tensor import Tensor
from graphkiln_compiler.ir.types import I64, U8


def _precedes(a: Tensor, b: Tensor) -> Tensor:
    return (a < b) | (is_nan(b) & ~is_nan(a)) if a.dtype.is_float else a < b


def search_sorted(table: Tensor, values: Tensor, right: bool, bits: int) -> Tensor:
    """How many of the table's elements are below each value, or not above it. It has fewer than 2^bits of them.

    The halving is written out with no branch, so that the values go through it side by side.
    """
    graph, (size,) = table.graph, table.shape
    graph.sizes.require_at_most(size, 2**bits - 1, "the vector to search is too long")
    if not table.dtype.is_float and not table.dtype.is_integer:
        table, values = table.cast(U8), values.cast(U8)
    found = graph.full(values.shape, 0, I64)
    for bit in reversed(range(bits)):
        further = minimum(found + 2**bit, size)
        last = gather(table, [further - 1], values.shape)
        found = where(~_precedes(values, last) if right else _precedes(last, values), further, found)
    return found
