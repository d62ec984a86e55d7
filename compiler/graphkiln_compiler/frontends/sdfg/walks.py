"""Which size symbols an access treats as axes of its array."""

from collections.abc import Collection

from graphkiln_compiler.frontends.sdfg.sites import Access, Survey
from graphkiln_compiler.ir.expressions import Expr, Op
from graphkiln_compiler.ir.index import ONE, Atom, Call, Index
from graphkiln_compiler.ir.types import Var

MAX_SOURCES = 256


def walked_sizes(survey: Survey, access: Access) -> set[str]:
    """The arguments that say how far the index goes."""
    counts = dict(access.loops)
    # A counter that a condition tests may stop well short of its count.
    tested = {var for condition, _ in access.conditions for var in _sources(survey, condition, {})} & counts.keys()
    atoms = {atom for atoms in access.index.terms for atom in atoms}
    if tested & _sources(survey, access.index, {}):
        atoms = {atom for atom in atoms if atom in counts and atom not in tested}
    found = set().union(*[_bounds(survey, atom, counts) for atom in atoms])
    return {var.name for var in found if var.name}


def _bounds(survey: Survey, atom: Atom, counts: dict[Var, Index]) -> set[Var]:
    if isinstance(atom, Var):
        return _sources(survey, atom, counts)
    if atom.op == "mod":  # a collapsed loop's counter, taken apart again
        return _sources(survey, atom.b, counts)
    reach = _sources(survey, atom.a, counts)
    return reach - atom.b.vars if atom.op == "div" else reach | _sources(survey, atom.b, counts)


def _sources(survey: Survey, value: Expr, counts: dict[Var, Index]) -> set[Var]:
    """The variables that a value is computed from, with each counter standing for its count. Data ends the trail."""
    found: set[Var] = set()
    fresh = _operands(value)
    while fresh and len(found) < MAX_SOURCES:
        found |= fresh
        origins = [counts.get(var) or survey.definitions.get(var) for var in fresh]
        fresh = set().union(*[_operands(origin) for origin in origins if origin is not None]) - found
    return found


def _operands(value: Expr) -> set[Var]:
    if isinstance(value, Op):
        return set().union(*map(_operands, value.args))
    return {value} if isinstance(value, Var) else set(value.vars) if isinstance(value, Index) else set()


def walked_strides(access: Access, sizes: Collection[str]) -> set[tuple[str, ...]]:
    """The products of sizes that the index multiplies a changing value by."""
    strides = set()
    fixed = {counter for counter, count in access.loops if count == ONE}
    for atoms in access.index.terms:
        names = sorted(str(atom.name) for atom in atoms if isinstance(atom, Var) and atom.name in sizes)
        others = [atom for atom in atoms if isinstance(atom, Call) or atom.name not in sizes]
        if names and len(others) == 1 and others[0] not in fixed and _changes(others[0]):
            strides.add(tuple(names))
    return strides


def _changes(atom: Atom) -> bool:
    return any(var.name is None for var in (atom.vars if isinstance(atom, Call) else (atom,)))
