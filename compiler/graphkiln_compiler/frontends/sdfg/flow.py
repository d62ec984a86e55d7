"""Finds where each pointer may point.

Every assignment to a pointer is a `Value`, and where paths meet, so is the merge of the values that reach there. A use
that sees an assignment is resolved while translating. Only a use that sees a merge costs anything at run time.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from graphkiln_compiler.errors import unsupported
from graphkiln_compiler.frontends.sdfg.declarations import Declarations
from graphkiln_compiler.frontends.sdfg.graph import Choice, Compute, Dataflow, Item, Loop, Memlet, Move
from graphkiln_compiler.frontends.sdfg.types import ArrayType, PointerType, StructureType, TensorType, Type

MAX_TARGETS = 60
Site: TypeAlias = str | Compute  # a container's own storage, or a Malloc


class Target(NamedTuple):
    site: Site
    path: tuple[int, ...] = ()  # of members within it
    shifted: bool = False  # whether the offset may be other than 0


@dataclass(eq=False, slots=True)
class Value:
    name: str
    sources: list[Value] = field(default_factory=list)
    merged: bool = False
    path: tuple[int, ...] = ()  # the members that it descends into, from its source
    shifted: bool = False
    targets: dict[Target | None, None] = field(default_factory=dict)  # None: it may never have been set
    spilled: bool = False  # a merge that it reaches is used, so it must be kept in its pointer's cells


class Flow:
    def __init__(self, root: list[Item], declared: Declarations) -> None:
        self.used: dict[Memlet, Value] = {}
        self.assigned: dict[Memlet, Value] = {}
        self.initial: dict[str, Value] = {}
        self.stored = Value("", targets={None: None})  # every pointer that is kept in memory
        self.escaping: set[Site] = set()  # sites that a merged or stored pointer may point to
        self.holders: dict[Site, set[str]] = {}  # for each of those, the pointers that may hold it
        self.nested: dict[Site, bool] = {}  # Mallocs in a branch or a loop, and whether in a loop
        self.order: dict[Site, int] = {}  # of first mention
        self._declared = declared
        self._current: dict[str, Value] = {}
        self._values = [self.stored]
        self._assignments: dict[str, int] = {}
        self._depth = 0
        self._loops: list[dict[str, Value]] = []
        self._needed: list[Value] = []
        for name in declared.arguments:
            if isinstance(declared.containers[name], PointerType):
                self._current[name] = self.initial[name] = self._new(Value(name, targets={self._target(name): None}))
        self._walk(root)
        if self._needed or self.stored.sources:
            self._solve()

    def first_assignment(self, name: str) -> int:
        """Orders pointers in a way that their names have no part in."""
        return self._assignments.get(name, len(self._assignments))

    def _target(self, site: Site, path: tuple[int, ...] = (), shifted: bool = False) -> Target:
        self.order.setdefault(site, len(self.order))
        return Target(site, path, shifted)

    def _new(self, value: Value) -> Value:
        self._values.append(value)
        return value

    def _now(self, name: str) -> Value:
        if name not in self._current:
            self._current[name] = self._new(Value(name, targets={None: None}))
        return self._current[name]

    def _pointers(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if isinstance(self._declared.containers[name], PointerType)]

    def _set(self, value: Value) -> Value:
        self._current[value.name] = self._new(value)
        if not value.merged:
            self._assignments.setdefault(value.name, len(self._assignments))
        if self._loops:
            self._loops[-1][value.name].sources.append(value)
        return value

    def _walk(self, body: list[Item]) -> None:
        self._depth += 1
        for item in body:
            if isinstance(item, Dataflow):
                for step in item.steps:
                    self._move(step) if isinstance(step, Move) else self._compute(step)
            elif isinstance(item, Loop):
                self._loop(item)
            elif isinstance(item, Choice):
                self._choice(item)
        self._depth -= 1

    def _loop(self, loop: Loop) -> None:
        """One merge stands for the loop's head and for all its exits."""
        heads = {name: self._set(Value(name, [self._now(name)], merged=True)) for name in self._pointers(loop.written)}
        self._loops.append(heads)
        self._walk(loop.body)
        self._loops.pop()
        self._current |= heads

    def _choice(self, choice: Choice) -> None:
        """Each branch costs its own size, not the number of pointers that all of them assign."""
        before = {name: self._now(name) for name in self._pointers(choice.written)}
        ends: dict[str, list[Value]] = {name: [] for name in before}
        for _, branch in choice.branches:
            start = len(self._values)
            self._walk(branch)
            for name in {value.name for value in self._values[start:]} & before.keys():
                ends[name].append(self._current[name])
                self._current[name] = before[name]
        exhaustive = bool(choice.branches) and choice.branches[-1][0] is None
        for name, values in ends.items():
            always = exhaustive and len(values) == len(choice.branches)
            self._set(Value(name, values if always else [*values, before[name]], merged=True))

    def _use(self, memlet: Memlet) -> Value | None:
        name = memlet.data
        if not isinstance(name, str) or not isinstance(self._declared.containers[name], PointerType):
            return None
        value = self.used[memlet] = self._now(name)
        if value.merged:
            self._needed.append(value)
        return value

    def _compute(self, step: Compute) -> None:
        if step.code == "Malloc" and self._depth > 1:
            self.nested[step] = bool(self._loops)
        for memlet in step.inputs.values():
            self._use(memlet)
        for memlets in step.outputs.values():
            for memlet in memlets:
                if step.code != "Malloc":
                    self._use(memlet)
                elif self._pointers([name := str(memlet.data)]):
                    self.assigned[memlet] = self._set(Value(name, targets={self._target(step): None}))

    def _move(self, step: Move) -> None:
        source = self._use(step.place)
        if step.kind == "store":
            self.stored.sources += filter(None, [self._use(step.pointer)])
            return
        value = Value(str(step.pointer.data), [self.stored])
        if step.kind == "reference":
            value.path = self._members(step.place)
            value.sources = [source] if source else []
            offsets = [*step.place.subset, *([base.offset] if isinstance(base := step.place.base, TensorType) else [])]
            value.shifted = any(term.tree != 0 for term in offsets)
            if not source:
                value.targets = {self._target(str(step.place.data), value.path, value.shifted): None}
        self.assigned[step.pointer] = self._set(value)

    def _members(self, memlet: Memlet) -> tuple[int, ...]:
        """The members that a subset passes through. What does not fit the type is refused later."""
        path = []
        kind: Type | None = memlet.base
        for term in memlet.subset:
            if isinstance(kind, StructureType):
                structure = self._declared.structures.get(kind.name)
                if not structure or not isinstance(term.tree, int) or not 0 <= term.tree < len(structure.members):
                    break
                path.append(term.tree)
                kind = structure.members[term.tree]
            elif isinstance(kind, PointerType | ArrayType):
                kind = kind.pointee if isinstance(kind, PointerType) else kind.element
        return tuple(path)

    def _solve(self) -> None:
        wanted = [*self._needed, self.stored]
        self._spread()
        self.escaping = {target.site for value in wanted for target in value.targets if target}
        for value in self._values:
            for target in value.targets:
                if target and target.site in self.escaping and value.name:
                    self.holders.setdefault(target.site, set()).add(value.name)
        if any(len(value.targets) > MAX_TARGETS for value in wanted):
            raise unsupported(f"a pointer may point to any of more than {MAX_TARGETS} arrays")
        while self._needed:
            value = self._needed.pop()
            if not value.spilled:
                value.spilled = True
                self._needed += value.sources if value.merged else ()

    def _spread(self) -> None:
        """Carries targets from each value to those made from it."""
        users: dict[Value, list[Value]] = {}
        for value in self._values:
            for source in value.sources:
                users.setdefault(source, []).append(value)
        work = [(value, target) for value in self._values for target in value.targets]
        while work:
            value, target = work.pop()
            for user in users.get(value, ()):
                reached = target and Target(target.site, target.path + user.path, target.shifted or user.shifted)
                if reached not in user.targets and len(user.targets) <= MAX_TARGETS:
                    user.targets[reached] = None
                    work.append((user, reached))
