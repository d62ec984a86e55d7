"""Reads a `Scope` into a tree of instructions whose fields have the right shapes."""

from __future__ import annotations

from dataclasses import dataclass, field

from graphkiln_compiler.errors import GraphError, Problem
from graphkiln_compiler.frontends.cubecl import versions
from graphkiln_compiler.frontends.cubecl.json_nodes import Node, Problems
from graphkiln_compiler.frontends.cubecl.variables import LOCALS, Slot, Variable, read_variable
from graphkiln_compiler.options import Limits


def _table(**families: dict[str, str]) -> dict[str, list[str]]:
    return {
        f"{family}.{name}": operands.split()
        for family, groups in families.items()
        for operands, names in groups.items()
        for name in names.split()
    }


# The fields of each operation that hold one variable.
_OPERANDS = _table(
    Arithmetic={
        "lhs rhs": "Add Sub Mul Div SaturatingAdd SaturatingSub Modulo Remainder Powf Powi Max Min Dot MulHi "
        "ArcTan2 Hypot Rhypot",
        "input": "Neg Abs Exp Log Log1p Cos Sin Tanh Sqrt Round Floor Ceil Trunc Erf Recip Magnitude Normalize "
        "Tan Sinh Cosh ArcCos ArcSin ArcTan ArcSinh ArcCosh ArcTanh Degrees Radians InverseSqrt VectorSum",
        "a b c": "Fma",
        "input min_value max_value": "Clamp",
    },
    Comparison={"lhs rhs": "Lower LowerEqual Equal NotEqual GreaterEqual Greater", "input": "IsNan IsInf"},
    Bitwise={
        "lhs rhs": "BitwiseAnd BitwiseOr BitwiseXor ShiftLeft ShiftRight",
        "input": "BitwiseNot CountOnes ReverseBits LeadingZeros TrailingZeros FindFirstSet",
    },
    Operator={
        "list index": "Index UncheckedIndex",
        "index value": "IndexAssign UncheckedIndexAssign",
        "lhs rhs": "And Or",
        "input": "Not Cast Reinterpret",
        "cond then or_else": "Select",
        "": "InitLine",
        "input in_index out_index": "CopyMemory",
        "input in_index out_index offset_input offset_out": "CopyMemoryBulk",
    },
    Metadata={"var": "Length BufferLength Rank", "var dim": "Shape Stride"},
    Branch={"cond": "If IfElse", "value": "Switch", "start end": "RangeLoop", "": "Loop Return Break"},
    Atomic={"input": "Load Store", "lhs rhs": "Swap Add Sub Max Min And Or Xor", "input cmp val": "CompareAndSwap"},
    Synchronization={"": "SyncCube SyncStorage SyncPlane SyncProxyShared"},
    Barrier={
        "": "Declare Arrive CommitCopyAsync Wait ArriveAndWait",
        "arrival_count is_elected": "Init",
        "arrival_count": "InitManual",
        "arrive_count_update transaction_count_update": "ArriveTx",
        "transaction_count_update": "ExpectTx",
        "phase": "WaitParity",
        "source source_length offset_source offset_out": "MemCopyAsync MemCopyAsyncCooperative MemCopyAsyncTx "
        "CopyAsync",
    },
    Plane={
        "": "Elect",
        "input": "All Any Ballot Sum Prod Min Max InclusiveSum ExclusiveSum InclusiveProd ExclusiveProd",
        "lhs rhs": "Broadcast Shuffle ShuffleXor ShuffleUp ShuffleDown",
    },
    CoopMma={
        "value": "Fill",
        "value stride offset": "Load",
        "mat stride offset": "Store",
        "mat_a mat_b mat_c": "Execute",
        "input": "Cast",
    },
)
_UNSUPPORTED = {
    **dict.fromkeys(("Tma", "Barrier.TmaLoad", "Barrier.TmaLoadIm2col"), "TMA operations"),
    **{
        f"CoopMma.{name}": "register-level matrix operations"
        for name in ("RowIndex", "ColIndex", "LoadMatrix", "StoreMatrix", "ExecuteManual", "ExecuteScaled")
    },
}
_PLANE_BUILTINS = ("UnitPosPlane", "PlanePos")
_SCOPES = {"If": ["scope"], "IfElse": ["scope_if", "scope_else"], "RangeLoop": ["scope"], "Loop": ["scope"]}
# Lines are taken apart, so a limit on instructions alone would not bound the work.
_LANES_PER_NODE = 4


@dataclass(eq=False)
class Scope:
    instructions: list[Instruction]
    local_arrays: list[Variable]


@dataclass(eq=False)
class Instruction:
    family: str
    name: str
    node: Node
    fields: Node  # for those that are not variables
    out: Variable | None = None  # for a RangeLoop, its counter
    operands: list[Variable] = field(default_factory=list)
    scopes: list[Scope] = field(default_factory=list)  # a Switch has its cases, then its default
    declares: list[Slot] = field(default_factory=list)  # the storage that must be made just ahead of it
    site: int = 0  # its number, which a fault reports
    is_used: bool = True  # whether its result is sure to be

    @property
    def is_pure(self) -> bool:
        """Whether all that it does is to give a local a value."""
        computes = self.family in ("Copy", "Arithmetic", "Comparison", "Bitwise", "Operator", "Metadata")
        writes = "Assign" in self.name or self.name.startswith("CopyMemory")
        return computes and not writes and self.target.kind in LOCALS and not self.target.type.atomic

    def may_ignore(self, position: int, checked: bool) -> bool:
        """Whether it is left to the run if that operand matters."""
        if self.name == "IndexAssign":
            return checked and position == 1 and self.target.kind == "Global"
        chooses = self.family == "Operator" and (self.name in ("And", "Or") or (self.name == "Select" and position > 0))
        return chooses and self.is_pure

    def contains(self, name: str) -> bool:
        return any(x.name == name or x.contains(name) for scope in self.scopes for x in scope.instructions)

    @property
    def target(self) -> Variable:
        if self.out is None:
            raise self.node["out"].wrong("a variable")
        return self.out

    def error(self, message: str, code: str = "invalid-graph") -> GraphError:
        return self.node.error(f"{self.name}: {message}", code)


@dataclass
class Program:
    body: Scope
    tables: dict[int | str, list[Variable]]  # the data of each constant array
    uses_planes: bool


def read_program(body: Node, problems: Problems, limits: Limits) -> Program:
    with problems.noted():
        # CubeCL notes these while it expands a kernel, and leaves it to the back end to refuse.
        noted = body["validation_errors"]
        for error in () if noted.is_null else noted["errors"].items():
            raise error.error(f"CubeCL found the kernel invalid: {error.text()[:400]}")
    reader = _Reader(problems, limits)
    return Program(reader.scope(body, 0), reader.tables, reader.uses_planes)


class _Reader:
    def __init__(self, problems: Problems, limits: Limits) -> None:
        self.problems, self.limits = problems, limits
        self.tables: dict[int | str, list[Variable]] = {}
        self.uses_planes = False
        self._nodes = self._lanes = self._sites = 0

    def _spend(self, nodes: int, lanes: int) -> None:
        self._nodes += nodes
        self._lanes += lanes
        most = self.limits.nodes
        if self._nodes > most:
            raise GraphError("too-large", [Problem(f"the kernel has more than {most} instructions and constants")])
        if self._lanes > most * _LANES_PER_NODE:
            message = f"the kernel has more than {most * _LANES_PER_NODE} operations once its lines are taken apart"
            raise GraphError("too-large", [Problem(message)])

    def scope(self, node: Node, depth: int) -> Scope:
        if depth > self.limits.nesting:
            raise node.error(f"loops and branches nest more than {self.limits.nesting} deep", "too-large")
        scope = Scope([], [])
        with self.problems.noted():
            instructions = node["instructions"].items()
            self._spend(len(instructions), 0)
            for item in instructions:
                with self.problems.noted():
                    self._instruction(item, scope, depth)
            scope.local_arrays += map(read_variable, node["local_arrays"].items())
            for table in node["const_arrays"].items():
                self._table(*table.items(2))
        return scope

    def _table(self, array: Node, data: Node) -> None:
        variable, items = read_variable(array), data.items()
        self._spend(len(items), len(items) * variable.type.lanes)
        self.tables[variable.id] = values = [read_variable(item) for item in items]
        if any(value.kind != "ConstantScalar" for value in values):
            raise data.error("the data of a constant array must be constants")

    def _instruction(self, node: Node, scope: Scope, depth: int) -> None:
        family, operation = versions.variant(node["operation"])
        if family in ("NonSemantic", "Free"):
            return
        self._sites = site = self._sites + 1
        has_out = not node["out"].is_null and not versions.is_barrier_state(node["out"])
        if operation.value == "Unreachable" or not (has_out or node["out"].is_null or family == "Barrier"):
            return
        if family == "Copy":
            made = Instruction(family, family, node, operation, operands=[read_variable(operation)])
        else:
            made = self._operation(node, family, operation)
        made.site = site
        if family == "Branch":
            self._branch(made, depth)
        elif has_out:
            made.out = read_variable(node["out"])
        variables = [*made.operands, *filter(None, [made.out])]
        self._spend(0, max((variable.type.lanes for variable in variables), default=1))
        self.uses_planes |= family in ("Plane", "CoopMma") or any(v.id in _PLANE_BUILTINS for v in variables)
        scope.instructions.append(made)

    def _operation(self, node: Node, family: str, operation: Node) -> Instruction:
        name, fields = versions.variant(operation)
        full = f"{family}.{name}"
        if what := _UNSUPPORTED.get(family) or _UNSUPPORTED.get(full):
            raise node["operation"].error(f"{full}: {what} are not supported", "unsupported")
        if full not in _OPERANDS:
            raise node["operation"].error(f"CubeCL has no operation {full}")
        keys = _OPERANDS[full]
        given = fields["inputs"].items() if name == "InitLine" else [versions.operand(fields, key) for key in keys]
        if "Index" in name:
            fields["unroll_factor"].integer(1, 1)
        return Instruction(family, name, node, fields, operands=[read_variable(operand) for operand in given])

    def _branch(self, branch: Instruction, depth: int) -> None:
        fields = branch.fields
        scopes = [fields[key] for key in _SCOPES.get(branch.name, ())]
        if branch.name == "RangeLoop":
            branch.out = read_variable(fields["i"])
            branch.operands += [] if fields["step"].is_null else [read_variable(fields["step"])]
        elif branch.name == "Switch":
            cases = [case.items(2) for case in fields["cases"].items()]
            self._spend(len(cases), 0)
            branch.operands += [read_variable(value) for value, _ in cases]
            scopes = [*(scope for _, scope in cases), fields["scope_default"]]
        branch.scopes = [self.scope(scope, depth + 1) for scope in scopes]
