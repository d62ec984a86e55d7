"""Gives each mention of a local its slot.

CubeCL never declares a mutable local, and reuses its id for unrelated values. Telling those apart keeps a loop's
counter uniform although a per-unit value takes its id later, and spares most locals a place in memory.
"""

from __future__ import annotations

from collections import ChainMap
from dataclasses import dataclass, field
from typing import TypeAlias

from graphkiln_compiler.frontends.cubecl.program import Instruction, Scope
from graphkiln_compiler.frontends.cubecl.variables import LOCALS, Slot, Variable

Key: TypeAlias = tuple[object, ...]
Path: TypeAlias = tuple[tuple[Scope, Instruction], ...]  # from the root down to an instruction


@dataclass(eq=False)
class _Version:
    """An assignment, the lack of one, or a point where the versions in `sources` meet."""

    sources: list[_Version] = field(default_factory=list)
    assigned: bool = False
    mutable: bool = False
    depth: int | None = None  # of the innermost scope that its storage may live in
    leader: _Version | None = None

    def group(self) -> _Version:
        root = self
        while root.leader:
            root = root.leader
        step = self
        while step.leader:
            following, step.leader = step.leader, root
            step = following
        return root


State: TypeAlias = ChainMap[Key, _Version]


def assign_slots(body: Scope) -> None:
    walker = _Walker()
    walker.scope(body, (), ChainMap())
    _join(walker.reads)
    groups: dict[_Version, list[tuple[Variable, Path]]] = {}
    for variable, version, path in walker.mentions:
        groups.setdefault(version.group(), []).append((variable, path))
    for version, mentions in groups.items():
        first, path = mentions[0]
        length = first.length if first.kind == "LocalArray" else None
        slot = Slot(first.type, length, version.mutable or not version.assigned, version.assigned)
        for variable, _ in mentions:
            variable.slot = slot
        if slot.mutable:
            depth = min(_shared_depth(path, other) for _, other in mentions)
            path[min(depth, version.depth or depth) - 1][1].declares.append(slot)


def _shared_depth(a: Path, b: Path) -> int:
    return sum(x[0] is y[0] for x, y in zip(a, b, strict=False))


def _join(reads: list[_Version]) -> None:
    """Puts all versions that can reach one read in one group."""
    pending = list(reads)
    while pending:
        version = pending.pop()
        sources, version.sources = version.sources, []
        pending += sources
        for source in sources:
            leader, other = version.group(), source.group()
            if leader is not other:
                other.leader, leader.mutable = leader, True
                leader.assigned |= other.assigned
                leader.depth = leader.depth or other.depth


def _assigns(instruction: Instruction) -> Variable | None:
    out = instruction.out
    changes_a_part = instruction.name.endswith("IndexAssign") or instruction.name == "Store"
    return out if out and out.kind in LOCALS and not changes_a_part else None


def _assigned_in(instruction: Instruction) -> list[Variable]:
    found = [out] if (out := _assigns(instruction)) else []
    return found + [v for scope in instruction.scopes for inner in scope.instructions for v in _assigned_in(inner)]


class _Walker:
    def __init__(self) -> None:
        self.mentions: list[tuple[Variable, _Version, Path]] = []
        self.reads: list[_Version] = []
        self._assignments: dict[Variable, _Version] = {}
        self._unassigned: dict[Key, _Version] = {}

    def _current(self, key: Key, state: State) -> _Version:
        return state.get(key) or self._unassigned.setdefault(key, _Version(depth=1))

    def _made_by(self, variable: Variable) -> _Version:
        return self._assignments.setdefault(variable, _Version(assigned=True))

    def _read(self, variable: Variable, path: Path, state: State) -> _Version:
        version = self._current(variable.key, state)
        self.mentions.append((variable, version, path))
        self.reads.append(version)
        return version

    def _assign(self, variable: Variable, path: Path, state: State) -> None:
        state[variable.key] = version = self._made_by(variable)
        self.mentions.append((variable, version, path))

    def scope(self, scope: Scope, outer: Path, state: State) -> None:
        for array in scope.local_arrays:
            self._unassigned.setdefault(array.key, _Version(depth=len(outer) + 1))
        for instruction in scope.instructions:
            path, out = (*outer, (scope, instruction)), instruction.out
            for operand in instruction.operands:
                if operand.kind in (*LOCALS, "LocalArray"):
                    self._read(operand, path, state)
            if instruction.name.endswith("Loop"):
                self._loop(instruction, path, state)
            elif instruction.scopes:
                self._branches(instruction, path, state)
            elif out and _assigns(instruction):
                self._assign(out, path, state)
            elif out and out.kind in (*LOCALS, "LocalArray"):
                self._read(out, path, state).mutable |= not out.type.atomic

    def _loop(self, loop: Instruction, path: Path, state: State) -> None:
        """At its top, and after it, a local may come from before it or from any assignment in it."""
        meetings: dict[Key, _Version] = {}
        for variable in _assigned_in(loop):
            meeting = meetings.setdefault(variable.key, _Version([self._current(variable.key, state)]))
            meeting.sources.append(self._made_by(variable))
        state.update(meetings)
        inside = state.new_child()
        if counter := _assigns(loop):
            self._assign(counter, path, inside)
        self.scope(loop.scopes[0], path, inside)

    def _branches(self, branch: Instruction, path: Path, state: State) -> None:
        ends: dict[Key, list[_Version]] = {}
        for scope in branch.scopes:
            inside = state.new_child()
            self.scope(scope, path, inside)
            for key, version in inside.maps[0].items():
                ends.setdefault(key, []).append(version)
        ways = len(branch.scopes) + (branch.name == "If")
        for key, versions in ends.items():
            state[key] = _Version(versions if len(versions) == ways else [self._current(key, state), *versions])
