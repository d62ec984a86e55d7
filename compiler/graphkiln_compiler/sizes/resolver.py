"""From one request's uploads to its sizes.

The order of trust: what was sent or declared, then views of whole arguments, then a guess.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import islice

from graphkiln_compiler.errors import ArgumentError
from graphkiln_compiler.evidence import Derived, Observed, Walk
from graphkiln_compiler.signature import Signature
from graphkiln_compiler.sizes.bindings import Bindings, Shape
from graphkiln_compiler.sizes.formulas import evaluate, names_in, show_shape
from graphkiln_compiler.sizes.guessing import misread_rows, numbering, objection, outgrown
from graphkiln_compiler.sizes.launch import resolve_launch
from graphkiln_compiler.sizes.results import result_shape

_REMEMBERED = 32
_SHAPES_SHOWN = 20


@dataclass(frozen=True)
class Sizes:
    values: dict[str, int]  # of every size argument, in the signature's order
    guessed: frozenset[str]
    shapes: dict[str, Shape]  # of every array that was not uploaded


class Resolver:
    """Keep one per kernel: it remembers its latest answers, which callers must not change."""

    def __init__(self, signature: Signature) -> None:
        arguments = signature.arguments
        self._arrays = {a.name: a for a in arguments if a.kind == "array"}
        self._symbols = [a.name for a in arguments if a.role == "size"]
        self._scalars = [a.name for a in arguments if a.kind == "scalar" and a.role != "size"]
        self._integers = [
            a.name for a in arguments if a.kind == "scalar" and a.dtype.startswith(("int", "uint", "bool"))
        ]
        evidence = signature.evidence
        self._evidence = evidence if "walks" in evidence else None
        self._launch = evidence if "ranks" in evidence else None
        plain = Derived(smallest=0 if evidence else 1, formulas={}, requirements=[])
        self._derived = evidence if "formulas" in evidence else plain
        self._smallest = self._derived["smallest"]
        self._answers: dict[object, Sizes] = {}

    def resolve(
        self,
        shapes: Mapping[str, Shape],
        scalars: Mapping[str, int | float | bool],
        requested: Mapping[str, Shape],
        exact: bool,
        cubes: Shape | None = None,
        strides: Mapping[str, Shape] | None = None,
    ) -> Sizes:
        """`shapes` are the uploads', `requested` those of `shape.NAME`. With `exact`, nothing is guessed."""
        try:
            return self._resolve(shapes, scalars, requested, exact, cubes, strides)
        except ArgumentError as error:
            raise ArgumentError(f"{error}. {received(shapes)}") from None

    def _resolve(
        self,
        shapes: Mapping[str, Shape],
        scalars: Mapping[str, int | float | bool],
        requested: Mapping[str, Shape],
        exact: bool,
        cubes: Shape | None,
        strides: Mapping[str, Shape] | None,
    ) -> Sizes:
        views = {name for name in strides or () if name in shapes}  # their shape need not be the upload's
        self._check_names(shapes, scalars, {name: shape for name, shape in requested.items() if name not in views})
        sent = {name: int(scalars[name]) for name in self._integers if name in scalars}
        if self._launch is not None:
            values = resolve_launch(self._launch["ranks"], shapes, sent, requested, cubes, strides or {})
            return Sizes(values, frozenset(), {name: shape for name, shape in requested.items() if name not in shapes})
        if cubes is not None or strides:
            raise ArgumentError("cubes and strides.* are only for CubeCL kernels; leave them out")
        key = (tuple(shapes.items()), tuple(sent.items()), tuple(requested.items()), exact)
        if (answer := self._answers.get(key)) is None:
            try:
                answer = self._work_out(shapes, sent, requested, exact)
            except ZeroDivisionError:
                raise ArgumentError("with these arguments, the size of an array divides by zero") from None
            if len(self._answers) >= _REMEMBERED:
                self._answers.clear()
            self._answers[key] = answer
        return answer

    def _check_names(
        self, shapes: Mapping[str, Shape], scalars: Mapping[str, object], requested: Mapping[str, Shape]
    ) -> None:
        for name, shape in requested.items():
            if name not in self._arrays:
                raise ArgumentError(f"shape.{name} names no array; the arrays are {', '.join(self._arrays)}")
            if shapes.get(name, shape) != shape:
                raise ArgumentError(f"shape.{name} differs from the shape of the uploaded '{name}'")
            if any(size < 0 for size in shape):
                raise ArgumentError(f"shape.{name} has a negative size")
        missing = [n for n, a in self._arrays.items() if a.role != "out" and n not in shapes and n not in requested]
        missing += [name for name in self._scalars if name not in scalars]
        if missing:
            written = [name for name in missing if name in self._arrays and self._arrays[name].role == "inout"]
            advice = (
                f". Send {written[0]}, or give its shape as shape.{written[0]} to start it as zeros" if written else ""
            )
            raise ArgumentError(f"missing argument{'s' * (len(missing) > 1)}: {', '.join(missing)}{advice}")

    def _work_out(
        self, uploads: Mapping[str, Shape], sent: dict[str, int], requested: Mapping[str, Shape], exact: bool
    ) -> Sizes:
        either = {**requested, **uploads}
        given = {name: either[name] for name in self._arrays if name in either}
        known = Bindings(sent)
        self._check_range(known)
        if self._evidence is None:
            guessed: list[str] = []
            shapes = self._from_signature(given, known)
        else:
            guessed = self._from_evidence(self._evidence, given, known, exact)
            shapes = given | self._results(self._evidence, given, known)
        return Sizes(
            {name: known.values[name] for name in self._symbols},
            frozenset(guessed),
            {name: shape for name, shape in shapes.items() if name not in uploads},
        )

    def _check_range(self, known: Bindings) -> None:
        for name in self._symbols:
            if known.values.get(name, 1) < self._smallest:
                raise ArgumentError(f"size {name} is {known.values[name]}, but must be at least {self._smallest}")

    def _unknown(self, known: Bindings) -> list[str]:
        return [name for name in self._symbols if name not in known.values]

    def _from_signature(self, given: dict[str, Shape], known: Bindings) -> dict[str, Shape]:
        composite = {name: pattern for name, pattern in self._derived["formulas"].items() if name in given}
        for name, shape in given.items():
            if name in composite and self._arrays[name].role == "out":
                raise ArgumentError(f"shape.{name} can't be chosen: it follows from the shapes of the inputs")
            if (stated := composite.get(name, self._arrays[name].shape)) is not None:
                known.bind(name, stated, shape, exact_rank=True)
        known.solve(composite, given)
        known.values = dict.fromkeys(self._derived.get("optional", ()), 1) | known.values
        if unknown := self._unknown(known):
            raise _ask("some sizes can't be read off the shapes of the arrays", unknown)
        self._check_range(known)
        for name, formulas in composite.items():
            if not known.fits(formulas, given[name]):
                raise known.misfit(name, formulas, given[name])
        for requirement in self._derived["requirements"]:
            if not evaluate(requirement["test"], known.values):
                values = ", ".join(f"{name} is {known.values[name]}" for name in names_in(requirement["test"]))
                raise ArgumentError(f"{requirement['message']}, but {values}")
        shapes = dict(given)
        for name, argument in self._arrays.items():
            if name not in given:
                if argument.shape is None:
                    raise ArgumentError(f"the graph does not tell the shape of '{name}': send shape.{name}")
                pattern = self._derived["formulas"].get(name, argument.shape)
                shapes[name] = tuple(evaluate(size, known.values) for size in pattern)
        return shapes

    def _from_evidence(self, evidence: Observed, given: dict[str, Shape], known: Bindings, exact: bool) -> list[str]:
        """Gives every symbol a value, and returns those that were guessed."""
        inputs = {name: shape for name, shape in given.items() if self._arrays[name].role != "out"}
        declared = {name: pattern for name, pattern in evidence["declared"].items() if name in given}
        for name, pattern in declared.items():
            known.bind(name, pattern, given[name], exact_rank=True)
        trusted = set(known.values)
        for name, view in evidence["views"].items():
            advice = f". If the graph views only a part of it, declare its shape with dims.{name}"
            known.bind(name, view, given[name], exact_rank=False, advice=advice)
        for name, count in evidence.get("counts", {}).items():
            if math.prod(given[name]) != count:
                raise ArgumentError(
                    f"array '{name}' has shape {show_shape(given[name])}, but must have {count} elements"
                )

        guessed = self._unknown(known)
        if guessed and exact:
            raise _ask("sizes=exact forbids guessing, and no view of a whole argument shows these sizes", guessed)
        if guessed:
            known.values |= self._guess(evidence, inputs, known, guessed)

        for name, pattern in declared.items():
            if not known.fits(pattern, given[name]):
                raise known.misfit(name, pattern, given[name])
        open_shapes = [s for name, s in inputs.items() if name not in declared and name not in evidence["views"]]
        forced = sum(size != 1 for shape in open_shapes for size in shape) <= len(guessed)
        if found := objection(evidence, inputs, known, trusted, forced):
            reason, doubted = found
            values = ", ".join(f"{name} = {known.values[name]}" for name in dict.fromkeys(doubted))
            wanted = [n for n in self._symbols if n in doubted or (n in guessed and n not in evidence["unused"])]
            raise _ask(f"{reason}, and the uploads suggest {values}; if their shapes are right", wanted)
        self._refuse_misread(evidence, inputs, known)
        self._refuse_outgrown(evidence, inputs, known, trusted)
        return guessed

    def _refuse_misread(self, evidence: Observed, inputs: dict[str, Shape], known: Bindings) -> None:
        # A reshaped array is rightly read in other rows than its own, but a sliced one looks the same in the graph.
        numbered = self._numbering(evidence, inputs, known) or {}
        suspect = any(known.values[name] != size for name, size in numbered.items())
        for array, walk in evidence["walks"].items():
            if (suspect or not walk["reshaped"]) and (stride := misread_rows(walk, inputs[array], known.values)):
                raise ArgumentError(
                    f"array '{array}' has shape {show_shape(inputs[array])}, but the graph steps through it in rows "
                    f"of {'*'.join(stride)} = {'*'.join(str(known.values[name]) for name in stride)}. "
                    f"If that is meant, send it flat or declare its shape with dims.{array}"
                )

    def _refuse_outgrown(
        self, evidence: Observed, inputs: dict[str, Shape], known: Bindings, trusted: set[str]
    ) -> None:
        def could_be_traced(shapes: Mapping[str, Shape]) -> bool:
            found = self._numbering(evidence, shapes, known)
            return found is not None and all(known.values[n] == found[n] for n in found if n not in evidence["unused"])

        def doubted(walk: Walk) -> list[str]:
            return [name for name in walk["sizes"] or self._symbols if name not in trusted]

        # A graph with no symbols may be written by hand, and then a vector with room to spare is ordinary.
        walks = {
            array: walk
            for array, walk in evidence["walks"].items()
            if (doubted(walk) if self._symbols else len(inputs[array]) > 1)
        }
        if found := outgrown(walks, inputs, known.values, could_be_traced):
            array, smaller = found
            reason = (
                f"array '{array}' has shape {show_shape(inputs[array])}, but the graph uses only as much of it as if "
                f"it was traced with shape {show_shape(smaller)}; if that is meant"
            )
            if not self._symbols:
                raise ArgumentError(f"{reason}: declare its shape with dims.{array}")
            raise _ask(reason, doubted(walks[array]))

    def _numbering(self, evidence: Observed, shapes: Mapping[str, Shape], known: Bindings) -> dict[str, int] | None:
        return numbering(shapes, self._symbols, [known.values[name] for name in evidence["scalar_sizes"]])

    def _guess(
        self, evidence: Observed, inputs: dict[str, Shape], known: Bindings, unknown: list[str]
    ) -> dict[str, int]:
        guess = self._numbering(evidence, inputs, known)
        if guess is not None and all(known.values.get(name, size) == size for name, size in guess.items()):
            return guess
        if needed := [name for name in unknown if name not in evidence["unused"]]:
            raise _ask(
                "the graph does not say which axes its sizes stand for, and they can't be guessed, as the uploads' "
                "sizes are not equal, different and 1 in the same places as when it was traced",
                needed,
            )
        # The graph never reads them, but a 0 would send a CPU to its slow fallback, and a GPU would refuse it.
        return dict.fromkeys(unknown, 1)

    def _results(self, evidence: Observed, given: dict[str, Shape], known: Bindings) -> dict[str, Shape]:
        return {
            name: result_shape(name, facts, known.values, given.get(name))
            for name, facts in evidence["results"].items()
        }


def received(shapes: Mapping[str, Shape]) -> str:
    shown = [f"'{name}' {show_shape(shape)}" for name, shape in islice(shapes.items(), _SHAPES_SHOWN)]
    more = f" and {len(shapes) - len(shown)} more" if len(shapes) > len(shown) else ""
    return f"The shapes given are {', '.join(shown)}{more}" if shapes else "No array was given"


def _ask(reason: str, symbols: list[str]) -> ArgumentError:
    return ArgumentError(f"{reason}: send {', '.join(symbols)} with the arguments")
