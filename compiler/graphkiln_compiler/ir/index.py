"""Index expressions: polynomials over int64 variables and `div`, `mod`, `min` and `max`, in a normal form.

A kernel parameter of a narrower integer type may be a variable too, and stands for its value.
They are evaluated in wrapping 64-bit arithmetic. `div` and `mod` cut toward zero, as in C.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import TypeAlias

from graphkiln_compiler.errors import unsupported
from graphkiln_compiler.ir.types import I64, Var

MAX_TERMS = 512
MAX_DEGREE = 32
MAX_DEPTH = 40


class Call:
    """A `div`, `mod`, `min` or `max`, which a polynomial treats as one more unknown."""

    __slots__ = ("a", "b", "depth", "op", "order", "vars")

    def __init__(self, op: str, a: Index, b: Index) -> None:
        self.op, self.a, self.b = op, a, b
        self.vars: frozenset[Var] = a.vars | b.vars
        self.order = -(hash((op, a, b)) & 0xFFFF_FFFF_FFFF)
        self.depth: int = 1 + max((c.depth for side in (a, b) for c in side.calls), default=0)
        if self.depth > MAX_DEPTH:
            raise unsupported(f"an index expression nests more than {MAX_DEPTH} deep")

    def __hash__(self) -> int:
        return self.order

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Call) and (self.op, self.a, self.b) == (other.op, other.a, other.b)

    def __repr__(self) -> str:
        return f"{self.op}({self.a}, {self.b})"


Atom: TypeAlias = Var | Call
Monomial: TypeAlias = tuple[Atom, ...]


class Index:
    """Immutable; `terms` maps each product of atoms to its non-zero coefficient."""

    __slots__ = ("_hash", "_vars", "terms")
    dtype = I64

    def __init__(self, terms: dict[Monomial, int]) -> None:
        self.terms = terms
        self._hash: int | None = None
        self._vars: frozenset[Var] | None = None

    def __hash__(self) -> int:
        if self._hash is None:
            self._hash = hash(frozenset(self.terms.items()))
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Index) and self.terms == other.terms)

    def __repr__(self) -> str:
        parts = ("*".join(map(repr, m if c == 1 and m else (c, *m))) for m, c in self.terms.items())
        return " + ".join(parts) or "0"

    @property
    def vars(self) -> frozenset[Var]:
        if self._vars is None:
            found: set[Var] = set()
            for monomial in self.terms:
                for atom in monomial:
                    found.update(atom.vars if isinstance(atom, Call) else (atom,))
            self._vars = frozenset(found)
        return self._vars

    @property
    def calls(self) -> list[Call]:
        """The outermost calls."""
        return [atom for monomial in self.terms for atom in monomial if isinstance(atom, Call)]

    @property
    def constant(self) -> int | None:
        """The value, if it depends on nothing."""
        if not self.terms:
            return 0
        return self.terms.get(()) if len(self.terms) == 1 else None

    @property
    def atom(self) -> Atom | None:
        """The atom, if that is all there is."""
        if len(self.terms) != 1:
            return None
        ((monomial, coefficient),) = self.terms.items()
        return monomial[0] if coefficient == 1 and len(monomial) == 1 else None

    def __add__(self, other: IndexLike) -> Index:
        return self._plus(index(other), 1)

    def __sub__(self, other: IndexLike) -> Index:
        return self._plus(index(other), -1)

    def __rsub__(self, other: IndexLike) -> Index:
        return index(other)._plus(self, -1)

    def __neg__(self) -> Index:
        return ZERO._plus(self, -1)

    def __mul__(self, other: IndexLike) -> Index:
        factor = other if isinstance(other, Index) else index(other)
        if len(factor.terms) == 1 and () in factor.terms:
            return self._scaled(factor.terms[()])
        if len(self.terms) == 1 and () in self.terms:
            return factor._scaled(self.terms[()])
        if len(self.terms) * len(factor.terms) > MAX_TERMS:
            raise unsupported(f"an index expression has more than {MAX_TERMS} terms when multiplied out")
        terms: dict[Monomial, int] = {}
        for left, a in self.terms.items():
            for right, b in factor.terms.items():
                monomial = _merge(left, right) if left and right else left or right
                terms[monomial] = terms.get(monomial, 0) + a * b
        return Index({m: c for m, c in terms.items() if c})

    __radd__ = __add__
    __rmul__ = __mul__

    def _scaled(self, factor: int) -> Index:
        return self if factor == 1 else Index({monomial: c * factor for monomial, c in self.terms.items()})

    def _plus(self, other: Index, sign: int) -> Index:
        if not other.terms:
            return self
        terms = self.terms.copy()
        for monomial, coefficient in other.terms.items():
            if total := terms.get(monomial, 0) + sign * coefficient:
                terms[monomial] = total
            else:
                del terms[monomial]
        return Index(terms)

    def linear(self, atom: Atom) -> tuple[Index, Index] | None:
        """(a, b) such that this is `a*atom + b` and neither holds the atom; None if there are no such."""
        if isinstance(atom, Var) and atom not in self.vars:
            return ZERO, self
        slope: dict[Monomial, int] = {}
        rest: dict[Monomial, int] = {}
        for monomial, coefficient in self.terms.items():
            others = tuple([a for a in monomial if a != atom]) if atom in monomial else monomial
            if len(monomial) - len(others) > 1:
                return None
            for a in others:
                if isinstance(a, Call) and atom in a.vars:
                    return None
            (rest if len(others) == len(monomial) else slope)[others] = coefficient
        return Index(slope), Index(rest)

    def map_atoms(self, change: Callable[[Atom], Index | None]) -> Index:
        """Replaces each outermost atom for which `change` has an answer."""
        kept: dict[Monomial, int] = {}
        changed = ZERO
        for monomial, coefficient in self.terms.items():
            news = [change(atom) for atom in monomial]
            if not any(new is not None for new in news):
                kept[monomial] = coefficient
                continue
            term = Index({tuple([a for a, new in zip(monomial, news, strict=True) if new is None]): coefficient})
            changed += product([term, *(new for new in news if new is not None)])
        return self if len(kept) == len(self.terms) else Index(kept) + changed

    def substitute(self, values: Mapping[Var, Index]) -> Index:
        if values.keys().isdisjoint(self.vars):
            return self

        def change(atom: Atom) -> Index | None:
            if isinstance(atom, Var):
                return values.get(atom)
            return call(atom.op, atom.a.substitute(values), atom.b.substitute(values))

        return self.map_atoms(change)


IndexLike: TypeAlias = Index | Var | Call | int
ZERO = Index({})
ONE = Index({(): 1})


def _merge(left: Monomial, right: Monomial) -> Monomial:
    if len(left) + len(right) > MAX_DEGREE:
        raise unsupported(f"an index expression multiplies more than {MAX_DEGREE} unknowns")
    return tuple(sorted(left + right, key=lambda atom: atom.order))


def index(value: IndexLike) -> Index:
    if isinstance(value, Index):
        return value
    if isinstance(value, int):
        return Index({(): value}) if value else ZERO
    return Index({(value,): 1})


def product(factors: Iterable[IndexLike]) -> Index:
    rest = iter(factors)
    result = index(next(rest, ONE))
    for factor in rest:
        result *= factor
    return result


def evaluate_call(op: str, a: int, b: int) -> int:
    """Raises ZeroDivisionError."""
    if op in ("min", "max"):
        return min(a, b) if op == "min" else max(a, b)
    quotient = abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)
    return I64.wrap(quotient) if op == "div" else a - quotient * b


def call(op: str, left: IndexLike, right: IndexLike) -> Index:
    """Folds only what holds even if the operands wrap."""
    a, b = index(left), index(right)
    divides = op in ("div", "mod")
    if a.constant is not None and b.constant is not None and (I64.wrap(b.constant) or not divides):
        return index(evaluate_call(op, I64.wrap(a.constant), I64.wrap(b.constant)))
    if divides and b == ONE:
        return a if op == "div" else ZERO
    return a if not divides and a == b else index(Call(op, a, b))


def div(a: IndexLike, b: IndexLike) -> Index:
    return call("div", a, b)


def mod(a: IndexLike, b: IndexLike) -> Index:
    return call("mod", a, b)


def minimum(a: IndexLike, b: IndexLike) -> Index:
    return call("min", a, b)


def maximum(a: IndexLike, b: IndexLike) -> Index:
    return call("max", a, b)
