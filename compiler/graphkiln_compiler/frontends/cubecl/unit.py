"""The state of the lowering: what each variable stands for in one unit. A line is a list with a value per lane."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

from graphkiln_compiler.frontends.cubecl.arrivals import Arrivals, needs_counting
from graphkiln_compiler.frontends.cubecl.bounds import Bounds
from graphkiln_compiler.frontends.cubecl.builtins import Grid
from graphkiln_compiler.frontends.cubecl.envelope import MAX_WIDE_SIZE, Envelope
from graphkiln_compiler.frontends.cubecl.faults import Faults
from graphkiln_compiler.frontends.cubecl.program import Program
from graphkiln_compiler.frontends.cubecl.variables import LOCALS, Slot, Variable
from graphkiln_compiler.ir import scalars
from graphkiln_compiler.ir.builder import Builder
from graphkiln_compiler.ir.expressions import Const, Expr, Load, cast, const, op
from graphkiln_compiler.ir.index import ZERO, Index, index
from graphkiln_compiler.ir.statements import Alloc, Statement
from graphkiln_compiler.ir.types import BOOL, F32, F64, U32, U64, Buffer, DType

Line: TypeAlias = list[Expr]


@dataclass(frozen=True)
class Item:
    """One line of an array. An atomic pointer is one too."""

    places: list[Load]
    inside: Expr | None  # whether it lies in its array, where it may lie outside with no fault


def working_type(dtype: DType) -> DType:
    """Each operation on 16-bit floats is done in float32, and rounded."""
    return F32 if dtype.is_half else dtype


def constant(variable: Variable, dtype: DType) -> Const:
    """CubeCL leaves a constant in whatever type it was written in, and gives it its place's type later."""
    value = variable.value
    if dtype is BOOL:
        return const(BOOL, value > 0)
    if isinstance(value, float) and not dtype.is_float:
        value = scalars.apply("cast", dtype, F64, [value])
    return const(dtype, float(value) if dtype.is_float else value)


class Unit:
    def __init__(self, program: Program, envelope: Envelope) -> None:
        self.program, self.envelope = program, envelope
        self.grid = Grid(envelope.cube_dim, envelope.cube_counts, program.uses_planes)
        self.b = Builder()
        self.bounds, self.faults = Bounds(self.grid, envelope), Faults(self)
        self.arrivals = Arrivals(self) if needs_counting(program.body, self.grid.units) else None
        self.array_names: dict[Buffer, str] = {}  # of those that are no arguments
        self._counts: Counter[str] = Counter()
        self.per_kernel: list[Statement] = []
        self.per_cube: list[Statement] = []
        self.memories: dict[object, Buffer] = {}  # of arrays and matrices
        self.pointers: dict[Slot | None, Item] = {}
        self._values: dict[Slot, Line] = {}
        self._cells: dict[Slot, list[Load]] = {}

    def declare(self, slot: Slot) -> None:
        dtype, lanes, _ = slot.type
        if slot.length is None:
            self._cells[slot] = [Load(self.b.alloc(dtype), ZERO) for _ in range(lanes)]
        else:
            self.memories[slot] = self.b.alloc(dtype, slot.length * lanes)
            self.name(self.memories[slot], "local array")

    def name(self, buffer: Buffer, kind: str) -> None:
        self._counts[kind] += 1
        self.array_names[buffer] = f"{kind} {self._counts[kind]}"

    def shared(self, variable: Variable) -> list[Load]:
        """The lanes of a `Shared` value."""
        dtype, lanes, _ = variable.type
        if variable.key not in self.memories:
            self.memories[variable.key] = Buffer(dtype)
            self.per_cube.append(Alloc(self.memories[variable.key], index(lanes)))
        return [Load(self.memories[variable.key], index(lane)) for lane in range(lanes)]

    def convert(self, value: Expr, dtype: DType) -> Expr:
        return self.b.let(cast(value, dtype))

    def read(self, variable: Variable, dtype: DType | None = None, lanes: int | None = None) -> Line:
        """The variable's value in that type. A scalar stands for any number of lanes."""
        dtype = dtype or variable.type.dtype
        if variable.kind == "ConstantScalar":
            line: Line = [constant(variable, dtype)] * (lanes or variable.type.lanes)
        else:
            line = [self.convert(value, dtype) for value in self._stored(variable)]
        return _spread(line, lanes or len(line), variable)

    def scalar(self, variable: Variable, dtype: DType) -> Expr:
        return self.read(variable, dtype, 1)[0]

    def index(self, variable: Variable) -> Index:
        """It is never negative, and can be multiplied by a line's size."""
        if self.envelope.address is U32 or self.bounds.highest(variable) <= U32.highest:
            return self.b.index(self.scalar(variable, U32))
        return self.b.index(op("min", self.scalar(variable, U64), const(U64, MAX_WIDE_SIZE)))

    def _stored(self, variable: Variable) -> Line:
        kind, slot = variable.kind, variable.slot
        if kind == "Builtin" and variable.id in self.grid.builtins:
            value, dtype = self.grid.builtins[variable.id], variable.type.dtype
            return [self.convert(value, dtype) if value.constant is None else const(dtype, value.constant)]
        if kind == "Shared" and not variable.type.atomic:
            return [self.b.let(place) for place in self.shared(variable)]
        if kind == "GlobalScalar" and variable.id in self.envelope.scalars:
            return [self.envelope.scalars[variable.id]]
        if kind in ("Builtin", "GlobalScalar"):
            raise variable.node.error(f"the kernel has no {kind} {str(variable.id)[:80]}")
        if kind not in LOCALS or slot is None or variable.type.atomic:
            raise variable.node.error(f"{'a pointer' if kind in LOCALS else 'an array'} stands where a value belongs")
        if not slot.assigned and kind == "LocalConst":
            raise variable.node.error(f"LocalConst {variable.id} is read but never assigned")
        if slot.mutable:
            return [self.b.let(cell) for cell in self._cells[slot]]
        # If it is missing, its assignment has been reported.
        return self._values.get(slot) or [const(slot.type.dtype, 0)] * slot.type.lanes

    def write(self, variable: Variable, line: Sequence[Expr]) -> None:
        if variable.kind not in (*LOCALS, "Shared") or variable.type.atomic:
            raise variable.node.error("only a local can be assigned a value")
        converted = [self.convert(value, variable.type.dtype) for value in line]
        values = _spread(converted, variable.type.lanes, variable)
        if (slot := variable.slot) and not slot.mutable:
            self._values[slot] = values
        else:
            for cell, value in zip(self._cells[slot] if slot else self.shared(variable), values, strict=True):
                self.b.store(cell, value)


def _spread(line: Line, lanes: int, variable: Variable) -> Line:
    if len(line) not in (1, lanes):
        raise variable.node.error(f"a line of {len(line)} stands where {lanes} lane{'s' * (lanes > 1)} belong")
    return line if len(line) == lanes else line * lanes
