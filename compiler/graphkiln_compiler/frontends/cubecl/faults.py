"""Gives each check its instruction's number, and holds a fault back until its value is used.

Such a read gives 0 without touching memory, and such a division divides by 1. Beside each lane of the value travels a
code: 0, or the instruction's number and the bad index. Operations pass on the greatest code of the operands that count.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import reduce
from typing import TYPE_CHECKING, NamedTuple

from graphkiln_compiler.frontends.cubecl.program import Instruction
from graphkiln_compiler.frontends.cubecl.variables import Slot, Variable
from graphkiln_compiler.ir.expressions import Const, Expr, Load, cast, const, op, select
from graphkiln_compiler.ir.index import ONE, Index, index
from graphkiln_compiler.ir.statements import Alloc, Check, Fault, Statement
from graphkiln_compiler.ir.types import BOOL, U64, Buffer

if TYPE_CHECKING:
    from graphkiln_compiler.frontends.cubecl.unit import Line, Unit

_INDEX_BITS = 40
_SOUND, _SHIFT, _INDEX_MASK = (const(U64, value) for value in (0, _INDEX_BITS, 2**_INDEX_BITS - 1))


class _Doubt(NamedTuple):
    codes: Line  # for each lane, or one for all
    sites: frozenset[int]  # that they may name


class Faults:
    def __init__(self, u: Unit) -> None:
        self.u, self.b = u, u.b
        self.sites: dict[str, list[int]] = {}  # of each array that is no argument
        self.homes: dict[Slot, list[Statement]] = {}  # the block that declares each mutable slot
        self._site, self._is_used = 0, True
        self._raised: Line = []  # by the current instruction
        self._checks: dict[int, Check] = {}  # that were held back
        self._doubts: dict[Slot | None, _Doubt] = {}  # a mutable slot's codes are cells

    def inside(self, at: Index, extent: Index, array: Buffer | str) -> Expr | None:
        """Checks the index now, or else returns whether it is good."""
        name = array if isinstance(array, str) else array.name or self.u.array_names[array]
        argument = array.name if isinstance(array, Buffer) else None
        if argument is None and self._site not in (sites := self.sites.setdefault(name, []))[-1:]:
            sites.append(self._site)
        check = Check(at, extent, argument, site=self._site)
        if self._is_used:
            self.b.add(check)
            return None
        return self._hold(check, self.b.let(op("lt", at, extent)))

    def divisor(self, value: Expr) -> Expr:
        """One that can be divided by."""
        if isinstance(value, Const) and value.value:
            return value
        is_zero = self.b.let(op("eq", value, const(value.dtype, 0)))
        check = Check(self.b.index(is_zero), ONE, fault=Fault.DIVISION_BY_ZERO, site=self._site)
        if self._is_used:
            self.b.add(check)
            return value
        self._hold(check, self.b.let(op("not", is_zero)))
        return self.b.let(select(is_zero, const(value.dtype, 1), value))

    def _hold(self, check: Check, is_good: Expr) -> Expr:
        self._checks[check.site] = check
        # The number is shifted in the code, so that it grows in small steps over the turns of an unrolled loop.
        code = op("or", op("min", cast(check.index, U64), _INDEX_MASK), op("shl", const(U64, check.site), _SHIFT))
        self._raised.append(self.b.let(select(is_good, _SOUND, code)))
        return is_good

    def use(self, variable: Variable) -> None:
        """Faults here if the variable's value is bad."""
        if doubt := self._doubts.get(variable.slot):
            self._settle(doubt)

    def _settle(self, doubt: _Doubt) -> None:
        code = self._greatest(doubt.codes)
        with self.b.when(op("ne", code, _SOUND)):
            site, at = self.b.let(op("shr", code, _SHIFT)), self.b.index(op("and", code, _INDEX_MASK))
            for number in sorted(doubt.sites):
                with self.b.when(op("eq", site, const(U64, number))):
                    self.b.add(replace(self._checks[number], index=at))

    def _greatest(self, codes: Line) -> Expr:
        return reduce(lambda a, b: self.b.let(op("max", a, b)), dict.fromkeys(codes or [_SOUND]))

    @contextmanager
    def around(self, instruction: Instruction) -> Iterator[None]:
        """The body writes the instruction."""
        self._site, self._is_used, self._raised = instruction.site, instruction.is_used, []
        passed = []
        for position, operand in enumerate(instruction.operands):
            if instruction.is_used and not instruction.may_ignore(position, self.u.envelope.checked):
                self.use(operand)
            elif instruction.is_pure and (doubt := self._doubts.get(operand.slot)):
                passed.append(self._passed(instruction, position, doubt))
        yield
        if instruction.is_pure and self._raised:
            passed.append(_Doubt(self._raised, frozenset([instruction.site])))
        if instruction.out and instruction.out.slot and not instruction.name.endswith("IndexAssign"):
            self._assign(instruction, instruction.out.slot, passed)

    def _passed(self, instruction: Instruction, position: int, doubt: _Doubt) -> _Doubt:
        lanes, name, operands = instruction.target.type.lanes, instruction.name, instruction.operands
        codes = [self.b.let(code) for code in doubt.codes]
        if len(codes) != lanes or name in ("Normalize", "InitLine"):
            codes = [self._greatest(codes)] * lanes
        if not instruction.may_ignore(position, self.u.envelope.checked):
            return _Doubt(codes, doubt.sites)
        decider = operands[0 if position else 1]
        counts = self.u.read(decider, BOOL, lanes)
        if name == "Or" or position == 2:
            counts = [op("not", value) for value in counts]
        if position == 0 and (other := self._doubts.get(decider.slot)):  # two bad sides don't excuse each other
            counts = [op("or", value, op("ne", self._greatest(other.codes), _SOUND)) for value in counts]
        return _Doubt([self.b.let(select(*pair, _SOUND)) for pair in zip(counts, codes, strict=True)], doubt.sites)

    def _assign(self, instruction: Instruction, slot: Slot, passed: list[_Doubt]) -> None:
        if not passed and slot not in self._doubts:
            return
        lanes = range(slot.type.lanes)
        by_lane = [tuple(doubt.codes[lane % len(doubt.codes)] for doubt in passed) for lane in lanes]
        merged = {codes: self._greatest(list(codes)) for codes in dict.fromkeys(by_lane)}
        doubt = _Doubt([merged[codes] for codes in by_lane], frozenset().union(*(doubt.sites for doubt in passed)))
        if passed and instruction.is_used:
            self._settle(doubt)
            doubt = _Doubt([_SOUND for _ in lanes], frozenset())
        if slot.mutable and (doubt.sites or slot in self._doubts):
            self._store(slot, doubt)
        elif doubt.sites:
            self._doubts[slot] = doubt

    def _store(self, slot: Slot, doubt: _Doubt) -> None:
        if slot not in self._doubts:
            cells = [Buffer(U64) for _ in doubt.codes]
            self.homes[slot] += [Alloc(cell, ONE) for cell in cells]
            self._doubts[slot] = _Doubt([Load(cell, index(0)) for cell in cells], frozenset())
        kept = self._doubts[slot]
        for cell, code in zip(kept.codes, doubt.codes, strict=True):
            assert isinstance(cell, Load)
            self.b.store(cell, code)
        self._doubts[slot] = _Doubt(kept.codes, kept.sites | doubt.sites)
