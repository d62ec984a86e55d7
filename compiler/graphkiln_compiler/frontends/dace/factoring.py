"""Cholesky's factorization and linear systems. Both work on panels, so that most of their work is matrix products."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from graphkiln_compiler.frontends.dace.arithmetic import Arithmetic
from graphkiln_compiler.frontends.dace.arrays import Array, Shape, allocate, fill
from graphkiln_compiler.frontends.dace.functions import called
from graphkiln_compiler.frontends.dace.numbers import Value
from graphkiln_compiler.frontends.dace.products import multiplied
from graphkiln_compiler.frontends.dace.types import Type
from graphkiln_compiler.ir.index import ONE, ZERO, Index, div, index, minimum
from graphkiln_compiler.ir.statements import Check, Fault, Jump, While

_PANEL = 32
_STRIP = 64  # columns


@contextmanager
def _panels(m: Arithmetic, n: Index) -> Iterator[tuple[Index, Index]]:
    """The start and size of each. In a counted loop, the passes would spend seconds on proofs about those."""
    cell = m.b.cell(ZERO)
    with m.b.block() as turn:
        top = m.integer(m.let(cell))
        with m.b.when(m.compare("ge", top, n)):
            m.b.add(Jump("break"))
        yield top, m.integer(m.op("min", n - top, index(_PANEL)))
        m.b.store(cell, top + _PANEL)
    m.b.add(While(tuple(turn)))


@contextmanager
def _strips(m: Arithmetic, x: Array) -> Iterator[Array]:
    """Work between a panel's rows takes a few columns at a time, which stay in cache, and which threads can share."""
    with m.b.loop(div(x.shape[1] + _STRIP - 1, _STRIP), "Substitute", space="apart") as at:
        yield x.cut(1, at * _STRIP, minimum(x.shape[1] - at * _STRIP, _STRIP))


def _require(m: Arithmetic, condition: Value) -> None:
    """Where NumPy would raise `LinAlgError`."""
    m.b.add(Check(m.integer(condition) - 1, ONE, fault=Fault.INVALID_ARGUMENTS))


def _block(x: Array, top: Index, rows: Index, left: Index, columns: Index) -> Array:
    return x.cut(0, top, rows).cut(1, left, columns)


def _subtract_product(m: Arithmetic, out: Array, a: Array, b: Array) -> None:
    found = multiplied(m, a, b, out.type)
    fill(m, out, lambda at: m.sub(out.load(m, at), found.load(m, at)), "Update", space="apart")


def _subtract_row(m: Arithmetic, x: Array, row: Index, other: Index, factor: Value) -> None:
    with m.b.loop(x.shape[1], "Eliminate", space="apart") as j:
        x.store(m, (row, j), m.sub(x.load(m, (row, j)), m.mul(factor, x.load(m, (other, j)))))


def _divide_row(m: Arithmetic, x: Array, row: Index, divisor: Value) -> None:
    inverse = m.div(1, divisor)
    with m.b.loop(x.shape[1], "Scale") as j:
        x.store(m, (row, j), m.mul(x.load(m, (row, j)), inverse))


def cholesky(m: Arithmetic, a: Array, kind: Type) -> Array:
    """The upper triangle U with `conj(U.T) @ U == a`, from the upper triangle of `a`."""
    n = a.shape[0]
    u = allocate(m.b, kind, (n, n))
    with _panels(m, n) as (top, rows):
        width = n - top
        panel = fill(m, allocate(m.b, kind, (rows, width)), lambda at: a.load(m, (at[0] + top, at[1] + top)))
        above = fill(
            m, allocate(m.b, kind, (rows, top)), lambda at: called(m, "conj", [u.load(m, (at[1], at[0] + top))])
        )
        _subtract_product(m, panel, above, _block(u, ZERO, top, top, width))
        with m.b.loop(rows) as i:
            with m.b.loop(i) as k:
                _subtract_row(m, panel, i, k, called(m, "conj", [panel.load(m, (k, i))]))
            square = called(m, "real", [panel.load(m, (i, i))])
            _require(m, m.op("not", m.compare("le", square, 0)))
            _divide_row(m, panel, i, m.function("sqrt", square))
        done = _block(u, top, rows, top, width)
        fill(m, done, lambda at: m.select(m.compare("le", *at), panel.load(m, at), 0), "Update", space="apart")
    return u


def solve(m: Arithmetic, a: Array, count: Index, right: Callable[[Shape], Value], kind: Type) -> Array:
    """X with `a @ X == right`, of `count` columns, by elimination with partial pivoting."""
    n = a.shape[0]
    both = allocate(m.b, kind, (n, n + count))
    x = both.cut(1, n, count)
    fill(m, both.cut(1, ZERO, n), lambda at: a.load(m, at))
    fill(m, x, right)
    with _panels(m, n) as (top, rows):
        with m.b.loop(rows) as k:
            _eliminate(m, both, top + k, _block(both, top + k, n - top - k, top + k, rows - k))
        end = top + rows
        beside = _block(both, top, rows, end, n + count - end)
        with _strips(m, beside) as strip, m.b.loop(rows) as i, m.b.loop(i) as k:
            _subtract_row(m, strip, i, k, both.load(m, (top + i, top + k)))
        _subtract_product(
            m, _block(both, end, n - end, end, beside.shape[1]), _block(both, end, n - end, top, rows), beside
        )
    with _panels(m, n) as (done, rows):
        top = n - done - rows
        part = x.cut(0, top, rows)
        _subtract_product(m, part, _block(both, top, rows, n - done, done), x.cut(0, n - done, done))
        with _strips(m, part) as strip, m.b.loop(rows) as turn:
            i = rows - 1 - turn
            with m.b.loop(turn) as k:
                _subtract_row(m, strip, i, i + 1 + k, both.load(m, (top + i, top + i + 1 + k)))
            _divide_row(m, strip, i, both.load(m, (top + i, top + i)))
    return x


def _eliminate(m: Arithmetic, both: Array, row: Index, rest: Array) -> None:
    """Clears the first column of `rest`, whose top is `row`, and leaves the multipliers there."""
    largest, chosen = m.b.cell(m.real(0, rest.type.parts[0])), m.b.cell(ZERO)
    with m.b.loop(rest.shape[0], "Pivot") as i:
        sizes = [m.op("abs", place) for place in rest.places((i, ZERO))]
        size = m.real(m.add(*sizes) if rest.type.is_complex else sizes[0], largest.dtype)
        with m.b.when(m.op("lt", largest, size)):
            m.b.store(largest, size)
            m.b.store(chosen, i)
    other = row + m.integer(m.let(chosen))
    with m.b.when(m.compare("ne", other, row)), m.b.loop(both.shape[1], "Swap", space="apart") as j:
        upper, lower = both.load(m, (row, j)), both.load(m, (other, j))
        both.store(m, (row, j), lower)
        both.store(m, (other, j), upper)
    _require(m, m.compare("ne", pivot := rest.load(m), 0))
    inverse = m.div(1, pivot)
    with m.b.loop(rest.shape[0] - 1) as i:
        rest.store(m, (i + 1, ZERO), factor := m.mul(rest.load(m, (i + 1, ZERO)), inverse))
        _subtract_row(m, rest.cut(1, ONE, rest.shape[1] - 1), i + 1, ZERO, factor)
