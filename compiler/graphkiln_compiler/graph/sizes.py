"""Arithmetic on a graph's symbolic sizes, and the conditions that a run's sizes must meet."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Literal

from graphkiln_compiler.analysis.facts import Arguments, Facts
from graphkiln_compiler.analysis.polynomials import divide, exact_quotient
from graphkiln_compiler.errors import invalid
from graphkiln_compiler.evidence import Formula
from graphkiln_compiler.ir.index import ONE, ZERO, Atom, Call, Index, IndexLike, call, div, index
from graphkiln_compiler.ir.statements import Kernel
from graphkiln_compiler.ir.types import Var
from graphkiln_compiler.sizes.formulas import show

_TYPICAL = 67  # what a symbol counts as where only speed depends on it
_FINEST = 1 << 16  # denominator in a proof


def formula(value: Index) -> Formula:
    """The same in every process."""
    terms: list[Formula] = []
    for monomial, coefficient in value.terms.items():
        factors: list[Formula] = [coefficient] if coefficient != 1 or not monomial else []
        factors += sorted(map(_atom_formula, monomial), key=repr)
        terms.append(["mul", *factors] if len(factors) > 1 else factors[0])
    terms.sort(key=lambda term: (isinstance(term, int), repr(term)))
    return ["add", *terms] if len(terms) > 1 else terms[0] if terms else 0


def _atom_formula(atom: Atom) -> Formula:
    if isinstance(atom, Var):
        return str(atom.name)
    return ["rem" if atom.op == "mod" else atom.op, formula(atom.a), formula(atom.b)]


def describe(*sizes: IndexLike) -> str:
    return ", ".join(show(formula(index(size))) for size in sizes)


def typical(value: Index) -> int:
    guess = value.substitute(dict.fromkeys(value.vars, index(_TYPICAL))).constant
    return _TYPICAL if guess is None else guess


@dataclass(frozen=True)
class Condition:
    left: Index
    relation: Literal["<=", "=="]
    right: Index
    reason: str  # it is stored with the kernel, so it holds nothing that the kernel's id leaves out

    @property
    def slacks(self) -> tuple[Index, ...]:
        """Each must be at least 0."""
        return (self.right - self.left, *([self.left - self.right] if self.relation == "==" else []))

    def __str__(self) -> str:
        wanted = "equal" if self.relation == "==" else "be at most"
        return f"{self.reason}: {describe(self.left)} must {wanted} {describe(self.right)}"


def _lowest_terms(value: Index) -> Index:
    """At least 0 just when `value` is: over the integers, `4*n - 2 >= 0` says `n - 1 >= 0`."""
    common = math.gcd(*(coefficient for monomial, coefficient in value.terms.items() if monomial)) or 1
    return Index({monomial: n // common for monomial, n in value.terms.items() if n // common})


class _SizeFacts(Facts):
    """Sizes are full of strides and of padding up to a multiple, so it pays to know how far a quotient is rounded."""

    def _prove(self, value: Index) -> bool:
        value = _lowest_terms(value)
        return self._by_rounding(value) or super()._prove(value)

    def _by_rounding(self, value: Index) -> bool:
        """`b*div(a, b)` lies between `a - b + 1` and `a`."""
        atom = max(value.calls, key=lambda c: (c.depth, repr(formula(index(c)))), default=None)
        if atom is None or atom.op != "div" or (parts := value.linear(atom)) is None:
            return False
        (slope, rest), divisor = parts, atom.b.constant or 0
        if not slope.constant or divisor < 1 or not self.holds(atom.a):
            return False
        bound = slope * (atom.a - (divisor - 1) * (slope.constant > 0)) + rest * divisor
        return self.holds(bound + divisor - 1)


class Sizes:
    """Every symbol is at least `smallest`. Results are in the simplest form that the conditions so far allow."""

    def __init__(self, symbols: Sequence[Var], smallest: int) -> None:
        self.symbols, self.smallest = tuple(symbols), smallest
        self.conditions: list[Condition] = []
        self.label = ""  # of the operation that is being built
        self._start_facts()

    def _start_facts(self) -> None:
        floors = [index(symbol) - self.smallest for symbol in self.symbols]
        known = (*floors, *(_lowest_terms(slack) for condition in self.conditions for slack in condition.slacks))
        self._facts = _SizeFacts(Arguments(Kernel("", self.symbols, (), assumptions=known, is_safe=True)))

    @contextmanager
    def scope(self) -> Iterator[list[Condition]]:
        """Collects conditions that count only if a branch or a loop's body runs."""
        start = len(self.conditions)
        own: list[Condition] = []
        try:
            yield own
        finally:
            own += self.conditions[start:]
            if own:
                del self.conditions[start:]
                self._start_facts()

    def holds(self, value: IndexLike) -> bool:
        """Whether `value >= 0` in every run."""
        value = index(value)
        return self._facts.holds(value) or self._holds_by_fractions(value)

    def _holds_by_fractions(self, value: Index) -> bool:
        """A quotient is less than 1 from its fraction. So padding up to a multiple of a stride is never negative."""
        found = [atom for atom in value.calls if atom.op == "div" and atom.depth <= 3 and (atom,) in value.terms]
        deepest = max((atom.depth for atom in found), default=0)  # their dividends may cancel the others
        quotients = {atom: atom.b.constant or 0 for atom in found if atom.depth == deepest}
        scale = math.lcm(*quotients.values())
        if not quotients or min(quotients.values()) < 1 or scale > _FINEST:
            return False
        least = value * scale
        for atom, divisor in quotients.items():
            if (weight := value.terms[atom,]) < 0 and not self.holds(atom.a):
                return False
            numerator = atom.a if weight < 0 else atom.a - divisor + 1
            least += (numerator - index(atom) * divisor) * (weight * scale // divisor)
        return self.holds(least + scale - 1)

    def are_equal(self, a: Index, b: Index) -> bool:
        return a == b or (self.holds(a - b) and self.holds(b - a))

    def require_at_most(self, a: IndexLike, b: IndexLike, reason: str) -> None:
        self._require(Condition(index(a), "<=", index(b), reason))

    def same(self, a: Index, b: Index, reason: str) -> Index:
        """Requires the two to be equal, and returns the plainer one."""
        if a == b:
            return a
        plain, other = sorted((a, b), key=lambda size: (len(size.calls), size.constant is None))
        if isinstance(atom := other.atom, Call) and atom.op == "min" and plain in (atom.a, atom.b):
            self.require_at_most(plain, atom.a + atom.b - plain, reason)  # as a slice of a table leaves it
        self._require(Condition(other, "==", plain, reason))
        return plain

    def _require(self, condition: Condition) -> None:
        if all(map(self.holds, condition.slacks)):
            return
        if any(self.holds(-slack - 1) for slack in condition.slacks):
            raise invalid(str(condition))
        reason = f"{self.label}: {condition.reason}" if self.label else condition.reason
        self.add(replace(condition, reason=reason))

    def add(self, condition: Condition) -> None:
        self.conditions.append(condition)
        for slack in condition.slacks:
            self._facts.arguments.assume(_lowest_terms(slack))

    def minimum(self, left: IndexLike, right: IndexLike) -> Index:
        a, b = index(left), index(right)
        return a if self.holds(b - a) else b if self.holds(a - b) else _extreme("min", a, b)

    def maximum(self, left: IndexLike, right: IndexLike) -> Index:
        a, b = index(left), index(right)
        return a if self.holds(a - b) else b if self.holds(b - a) else _extreme("max", a, b)

    def indicator(self, value: Index) -> Index:
        """1 if `value >= 0`, else 0."""
        return (
            ONE if self.holds(value) else ZERO if self.holds(-value - 1) else call("min", call("max", value + 1, 0), 1)
        )

    def floor_divide(self, dividend: IndexLike, divisor: IndexLike) -> Index:
        """The divisor must be positive, unless it divides the polynomial."""
        a, b = index(dividend), index(divisor)
        if (quotient := exact_quotient(a, b)) is not None:
            return quotient
        self.require_at_most(1, b, "the divisor of a size must be positive")
        if a.constant is not None and b.constant is not None:
            return index(a.constant // b.constant)
        whole, rest = divide(a, b) if b.constant else (ZERO, a)
        if self.holds(rest):
            return whole + _quotient(rest, b)
        if b.constant and self.holds(b - 1 - rest):
            return whole - _quotient(b - 1 - rest, b)
        positive = b if b.constant else call("max", b, 1)
        return div(a, positive) if self.holds(a) else div(a - (1 - self.indicator(a)) * (b - 1), positive)

    def ceil_divide(self, dividend: IndexLike, divisor: IndexLike) -> Index:
        if (quotient := exact_quotient(index(dividend), index(divisor))) is not None:
            return quotient
        return self.floor_divide(index(dividend) + divisor - 1, divisor)


def _extreme(name: str, a: Index, b: Index) -> Index:
    return call(name, *sorted((a, b), key=lambda size: (size.constant is not None, repr(formula(size)))))


def _quotient(a: Index, b: Index) -> Index:
    """Of values that aren't negative. One stride after another stays a single division."""
    if b.constant is None:
        return div(a, call("max", b, 1))  # a condition may be tested after the sizes that rest on it are computed
    offset = a.terms.get((), 0)
    inner = (a - offset).atom
    if isinstance(inner, Call) and inner.op == "div" and (inner.b.constant or 0) > 0 and _is_plain_sum(inner.a):
        return div(inner.a + inner.b * offset, inner.b * b)
    return div(a, b)


def _is_plain_sum(value: Index) -> bool:
    return not value.calls and all(coefficient > 0 for coefficient in value.terms.values())
