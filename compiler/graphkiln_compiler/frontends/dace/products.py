"""Matrix products of any element type. A complex one is two real ones, each twice as deep."""

from itertools import zip_longest

from graphkiln_compiler.frontends.dace.arithmetic import Arithmetic
from graphkiln_compiler.frontends.dace.arrays import Array, Shape, allocate, fill
from graphkiln_compiler.frontends.dace.types import TYPES, Type
from graphkiln_compiler.frontends.sdfg.problems import Invalid
from graphkiln_compiler.ir.index import ONE, ZERO, Index, maximum, product
from graphkiln_compiler.ir.statements import Check, Fault
from graphkiln_compiler.ir.types import BOOL
from graphkiln_compiler.tensor import core


def require_equal(m: Arithmetic, a: Index, b: Index) -> None:
    """Equal sizes may be spelled in different symbols, and then only a run can tell."""
    if (a - b).constant:
        raise Invalid("the shapes of the operands and the result do not fit")
    if a != b:
        m.b.add(Check(maximum(a, 0) - maximum(b, 0), ONE, fault=Fault.INVALID_ARGUMENTS))


def batch_shape(a: Array, b: Array) -> Shape:
    pairs = zip_longest(a.shape[-3::-1], b.shape[-3::-1], fillvalue=ONE)
    return tuple(y if x == ONE else x for x, y in pairs)[::-1]


def multiplied(m: Arithmetic, a: Array, b: Array, kind: Type, into: Array | None = None) -> Array:
    """`a @ b`: in `into` if that suits, and otherwise in a new array."""
    require_equal(m, a.shape[-1], b.shape[-2])
    shape = (*batch_shape(a, b), a.shape[-2], b.shape[-1])
    kind = TYPES["int64"] if kind.parts == (BOOL,) else kind
    fits = into and into.type == kind and into.squeezed.shape == tuple(size for size in shape if size != ONE)
    out = (into.reshaped(shape) if into and fits else None) or allocate(m.b, kind, shape)
    rows, target = product(shape[:-1]), out
    # One right operand for a whole batch makes one tall product.
    if len(b.shape) == 2 and (tall := a.reshaped([rows, a.shape[-1]])) and (flat := out.reshaped([rows, shape[-1]])):
        a, target = tall, flat
    if kind.is_complex:
        _complex_product(m, target, a, b)
    else:
        core.matmul(m.b, target.parts[0], a.parts[0], b.parts[0])
    return out


def _complex_product(m: Arithmetic, out: Array, a: Array, b: Array) -> None:
    """`[a.real, a.imag]` side by side, times two thirds of a stack of `b.imag`, `b.real` and `-b.imag`."""
    depth, real = a.shape[-1], TYPES[out.type.parts[0].name]
    left = allocate(m.b, real, (*a.shape[:-1], depth * 2))
    right = allocate(m.b, real, (*b.shape[:-2], depth * 3, b.shape[-1]))
    with m.b.loops(a.shape, "MatMul", space="apart") as at:
        for half, part in enumerate(m.parts(a.load(m, at), out.type)):
            left.cut(len(at) - 1, depth * half, depth).store(m, at, part)
    with m.b.loops(b.shape, "MatMul", space="apart") as at:
        x, y = m.parts(b.load(m, at), out.type)
        for third, part in enumerate((y, x, m.op("neg", y))):
            right.cut(len(at) - 2, depth * third, depth).store(m, at, part)
    found = out if len(out.buffers) == 2 else allocate(m.b, out.type, out.shape)
    for result, top in zip(found.parts, (depth, ZERO), strict=True):
        core.matmul(m.b, result, left.parts[0], right.cut(len(b.shape) - 2, top, depth * 2).parts[0])
    if found is not out:
        fill(m, out, lambda at: found.load(m, at), "MatMul")
