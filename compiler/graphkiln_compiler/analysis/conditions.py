"""Uses the conditions of enclosing branches in proofs."""

from collections.abc import Mapping

from graphkiln_compiler.analysis.facts import Facts
from graphkiln_compiler.analysis.polynomials import exact_quotient
from graphkiln_compiler.ir.expressions import Expr, Op
from graphkiln_compiler.ir.index import Index
from graphkiln_compiler.ir.types import Var

_KEPT = 8
_CHAINED = 3


def implied(condition: Expr, truth: bool, definitions: Mapping[Var, Op], facts: Facts) -> tuple[Index, ...]:
    """Values that are at least 0 where the condition has that truth."""
    found: list[Index] = []
    pending = [(condition, truth)]
    for _ in range(4 * _KEPT):
        value, truth = pending.pop() if pending else (None, True)
        made = definitions.get(value) if isinstance(value, Var) else None
        if made is None:
            continue
        a, b = made.args[0], made.args[-1]
        if made.name == "not" or made.name == ("and" if truth else "or"):
            pending += [(arg, truth != (made.name == "not")) for arg in made.args]
        elif made.name in ("lt", "le") and isinstance(a, Index) and isinstance(b, Index):
            if not (facts.is_tame(a) and facts.is_tame(b)):
                continue
            facts.assume_fits(a)
            facts.assume_fits(b)
            slack = b - a - (made.name == "lt")
            found.append(slack if truth else -slack - 1)
    return tuple(found)


def follows(value: Index, conditions: tuple[Index, ...], facts: Facts, depth: int = _CHAINED) -> bool:
    """Whether `value >= 0`, by taking from it multiples of the conditions that cancel a loop's variable."""
    if facts.holds(value):
        return True
    for condition in conditions[-_KEPT:] if depth else ():
        shared = condition.vars & value.vars
        var = next((var for var, _ in reversed(facts.loops) if var in shared), None)
        ours, theirs = (x.linear(var) if var else None for x in (value, condition))
        weight = exact_quotient(ours[0], theirs[0]) if ours and theirs else None
        if weight is None:
            if shared and facts.holds(value - condition):
                return True
        elif facts.holds(weight) and follows(value - weight * condition, conditions, facts, depth - 1):
            return True
    return False
