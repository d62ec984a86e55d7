"""Symbolic sizes that have values: those of the call that is traced."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from graphkiln_compiler.errors import invalid
from graphkiln_compiler.graph.sizes import Condition, Sizes
from graphkiln_compiler.ir.index import ONE, ZERO, Index, IndexLike, index
from graphkiln_compiler.ir.types import I64, Var


class ExampleSizes(Sizes):
    """Where a formula would have two cases, it takes the one that the values are in, and requires that.

    So `x[2:]` has `n - 2` elements and not `max(n - 2, 0)`, and equal sizes are spelled alike.
    """

    def __init__(self) -> None:
        super().__init__((), smallest=1)
        self.values: dict[Var, Index] = {}
        # No condition is ever dropped, so none of these answers can change.
        self.value, self.decide, self._ordered = cache(self._value), cache(self._decide), cache(self._order)

    def symbol(self, value: int) -> Index:
        var = Var(I64, f"size{len(self.values)}")
        self.values[var], self.symbols = index(value), (*self.symbols, var)
        self._start_facts()
        return index(var)

    def _value(self, size: IndexLike) -> int:
        found = index(size).substitute(self.values).constant
        assert found is not None
        return found

    def pin(self, size: Index) -> int:
        """The value, to which the graph is now held."""
        for var in sorted(size.vars, key=lambda var: var.order):
            self.same(index(var), self.values[var], "its value was used")
        return self.value(size)

    def _decide(self, slack: Index) -> bool:
        """Whether it is at least 0."""
        is_met = self.value(slack) >= 0
        self.require_at_most(
            0, slack if is_met else -slack - 1, "sizes must compare as they did in the call that was traced"
        )
        return is_met

    def minimum(self, left: IndexLike, right: IndexLike) -> Index:
        return self._ordered(index(left), index(right))[0]

    def maximum(self, left: IndexLike, right: IndexLike) -> Index:
        return self._ordered(index(left), index(right))[1]

    def _order(self, a: Index, b: Index) -> tuple[Index, Index]:
        return (b, a) if not self.holds(b - a) and self.decide(a - b) else (a, b)

    def indicator(self, value: Index) -> Index:
        return ONE if self.decide(value) else ZERO

    @contextmanager
    def scope(self) -> Iterator[list[Condition]]:
        """What a body requires is met whether or not it runs, so it stays."""
        yield []

    def _require(self, condition: Condition) -> None:
        if any(self.value(slack) < 0 for slack in condition.slacks):
            left, right = (index(self.value(side)) for side in (condition.left, condition.right))
            raise invalid(str(Condition(left, condition.relation, right, self._spelled(condition.reason))))
        if condition.left.vars or condition.right.vars:
            super()._require(condition)

    def _spelled(self, text: str) -> str:
        for var in reversed(self.symbols):  # size12 ahead of size1
            text = text.replace(str(var.name), str(self.values[var]))
        return text

    def ties(self) -> dict[Var, Index]:
        """Each symbol's constant, or the first symbol that it must equal."""
        found = {var: index(var) for var in self.symbols}
        equalities = [c.left - c.right for c in self.conditions if c.relation == "=="]
        while True:
            for gap in (gap.substitute(found) for gap in equalities):
                own = sorted(gap.vars, key=lambda var: var.order)
                if len(own) == 1 and not gap.calls:
                    tie = {own[0]: self.values[own[0]]}
                    break
                if len(own) == 2 and gap.substitute(tie := {own[1]: index(own[0])}) == ZERO:
                    break
            else:
                return found
            found = {var: size.substitute(tie) for var, size in found.items()}
