"""Cooperative matrices. Each plane keeps one in shared memory, by rows, and each lane works on its own columns."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext

from graphkiln_compiler.frontends.cubecl.arithmetic import require
from graphkiln_compiler.frontends.cubecl.memory import element
from graphkiln_compiler.frontends.cubecl.program import Instruction
from graphkiln_compiler.frontends.cubecl.unit import Unit, working_type
from graphkiln_compiler.frontends.cubecl.variables import LAYOUTS, Fragment, Variable
from graphkiln_compiler.ir.collectives import PLANE_SIZE, Barrier
from graphkiln_compiler.ir.expressions import Load, cast, op
from graphkiln_compiler.ir.index import Index, index
from graphkiln_compiler.ir.statements import Alloc
from graphkiln_compiler.ir.types import Buffer

Elements = Callable[[Index, Index], Load]


def _fragment(matrix: Variable) -> Fragment:
    if matrix.fragment is None:
        raise matrix.node.error(f"a {matrix.kind} stands where a matrix belongs")
    return matrix.fragment


def _held(u: Unit, matrix: Variable) -> Elements:
    rows, columns, _ = _fragment(matrix)
    if matrix.key not in u.memories:
        u.memories[matrix.key] = Buffer(matrix.type.dtype)
        u.per_cube.append(Alloc(u.memories[matrix.key], index(u.grid.units // PLANE_SIZE * rows * columns)))
    return lambda row, column: Load(u.memories[matrix.key], (u.grid.plane * rows + row) * columns + column)


def _in_array(u: Unit, instruction: Instruction, array: Variable, matrix: Variable) -> Elements:
    """The offset counts the array's lines, and the stride its elements."""
    stated = instruction.fields["layout"]
    layout = _fragment(matrix).layout if stated.is_null else stated.one_of(LAYOUTS)
    if layout == "Undefined":
        raise instruction.error("the layout must be RowMajor or ColMajor")
    if array.type.dtype is not matrix.type.dtype:
        raise instruction.error(f"the matrix holds {matrix.type.dtype}, but the array {array.type.dtype}")
    writing = instruction.name == "Store"
    stride, offset = map(u.index, instruction.operands[1:])
    down, across = (stride, index(1)) if layout == "RowMajor" else (index(1), stride)
    return lambda row, column: element(u, array, offset * array.type.lanes + row * down + column * across, writing)


@contextmanager
def _each_element(u: Unit, matrix: Variable) -> Iterator[tuple[Index, Index]]:
    rows, columns, _ = _fragment(matrix)
    u.b.add(Barrier("plane", "whole"))
    with u.b.loop(-(-columns // PLANE_SIZE)) as chunk:
        column = chunk * PLANE_SIZE + u.grid.lane
        inside = u.b.when(op("lt", column, index(columns))) if columns % PLANE_SIZE else nullcontext()
        with inside, u.b.loop(rows) as row:
            yield row, column
    u.b.add(Barrier("plane", "whole"))


def _execute(u: Unit, instruction: Instruction) -> None:
    matrices = [*instruction.operands, instruction.target]
    (m, k), *others = [_fragment(matrix)[:2] for matrix in matrices]
    n = others[0][1]
    if others != [(k, n), (m, n), (m, n)] or matrices[3].key in (matrices[0].key, matrices[1].key):
        raise instruction.error("it needs an m x k and a k x n operand, and m x n accumulators")
    dtype = working_type(instruction.target.type.dtype)
    require(instruction, dtype, ("float", "int", "uint"))
    a, b, c, d = (_held(u, matrix) for matrix in matrices)
    with _each_element(u, instruction.target) as (row, column):
        total = u.b.cell(cast(c(row, column), dtype))
        with u.b.loop(k) as step:
            u.b.store(total, op("mul", cast(a(row, step), dtype), cast(b(step, column), dtype)), "add")
        u.b.store(d(row, column), cast(total, instruction.target.type.dtype))


def _copy(u: Unit, matrix: Variable, source: Elements, target: Elements) -> None:
    with _each_element(u, matrix) as at:
        value, place = source(*at), target(*at)
        u.b.store(place, cast(value, place.dtype))


def cooperate(u: Unit, instruction: Instruction) -> None:
    if u.grid.units % PLANE_SIZE:
        raise instruction.error(f"matrices need whole planes of {PLANE_SIZE} units, but a cube has {u.grid.units}")
    first, out = instruction.operands[0], instruction.target
    match instruction.name:
        case "Fill":
            value = u.scalar(first, out.type.dtype)
            with _each_element(u, out) as at:
                u.b.store(_held(u, out)(*at), value)
        case "Load":
            _copy(u, out, _in_array(u, instruction, first, out), _held(u, out))
        case "Store":
            _copy(u, first, _held(u, first), _in_array(u, instruction, out, first))
        case "Cast":
            if _fragment(first)[:2] != _fragment(out)[:2]:
                raise instruction.error("the matrices differ in shape")
            _copy(u, out, _held(u, first), _held(u, out))
        case _:
            _execute(u, instruction)
