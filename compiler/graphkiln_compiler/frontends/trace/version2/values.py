"""Reads the JSON values of a trace. What is wrong is raised with a pointer, which grows on its way out."""

import math
import operator
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import reduce
from typing import Any, TypeVar

import numpy as np

from graphkiln_compiler.errors import GraphError, invalid
from graphkiln_compiler.frontends.trace.fields import is_integer, quote
from graphkiln_compiler.graph.graph import MAX_RANK, Graph
from graphkiln_compiler.graph.primitives.leaves import LARGEST_LITERAL, Ratio
from graphkiln_compiler.graph.primitives.reductions import UFUNCS
from graphkiln_compiler.graph.tensor import Tensor
from graphkiln_compiler.ir.index import ZERO, Index, call, index
from graphkiln_compiler.ir.types import DTYPES, DType

T = TypeVar("T")

SYMBOL = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_LARGEST = 1 << 62
_DEEPEST = 32


@contextmanager
def at(key: str | int, who: str = "") -> Iterator[None]:
    try:
        yield
    except GraphError as error:
        step = str(key).replace("~", "~0").replace("/", "~1")
        problems = [replace(p, message=who + p.message, pointer=f"/{step}{p.pointer}") for p in error.problems]
        raise GraphError(error.code, problems) from None


def wrong(value: object, wanted: str) -> GraphError:
    return invalid(f"{quote(value)} is not {wanted}")


def field(raw: Mapping[str, Any], key: str, read: Callable[[Any], T], *default: Any) -> T:
    if raw.get(key) is None:
        if not default:
            raise invalid(f'"{key}" is missing')
        return default[0]  # type: ignore[no-any-return]
    with at(key):
        return read(raw[key])


def of_type(kind: type[T], wanted: str) -> Callable[[Any], T]:
    def read(value: Any) -> T:
        if type(value) is not kind or value == "":
            raise wrong(value, wanted)
        return value

    return read


an_object, a_list = of_type(dict, "an object"), of_type(list, "a list")
text, flag = of_type(str, "a string that is not empty"), of_type(bool, "true or false")


def list_of(read: Callable[[Any], T], most: float = math.inf) -> Callable[[Any], tuple[T, ...]]:
    def read_all(value: Any) -> tuple[T, ...]:
        if len(a_list(value)) > most:
            raise invalid(f"the list has {len(value)} items, and the limit is {most}")
        found = []
        for position, item in enumerate(value):
            with at(position):
                found.append(read(item))
        return tuple(found)

    return read_all


def one_of(choices: Mapping[str, T]) -> Callable[[Any], T]:
    def read(value: Any) -> T:
        if not isinstance(value, str) or value not in choices:
            raise wrong(value, f"one of {', '.join(choices)}")
        return choices[value]

    return read


def integer(value: Any) -> int:
    if not is_integer(value) or abs(value) > _LARGEST:
        raise wrong(value, "an integer of at most 2^62")
    return int(value)


def real(value: Any) -> float:
    if value in ("inf", "-inf", "nan") or type(value) is float or (is_integer(value) and abs(value) < 2**1023):
        return float(value)
    raise wrong(value, 'a number, "inf", "-inf" or "nan"')


dtype_named = one_of(DTYPES)


class Values:
    """Those that refer to a graph's sizes."""

    def __init__(self, graph: Graph, symbols: Mapping[str, Index]) -> None:
        self._graph, self._symbols = graph, symbols
        self.sizes = list_of(self.size, MAX_RANK)
        axes = list_of(integer, MAX_RANK)
        # An attribute means the same on every op that has it.
        self.attributes: dict[str, Callable[[Any], Any]] = {
            **dict.fromkeys(("axis", "step", "batch", "depth", "groups"), integer),
            **dict.fromkeys(("count", "start", "stop", "offset"), self.size),
            **dict.fromkeys(("shape", "strides", "before", "after"), self.sizes),
            **dict.fromkeys(("keep", "descending"), flag),
            **dict.fromkeys(("axes", "steps", "dilations"), axes),
            "position": list_of(lambda x: None if x is None else integer(x), MAX_RANK),
            "windows": list_of(lambda x: (field(an_object(x), "strides", self.sizes), field(x, "offset", self.size))),
            "combine": one_of({name: name for name in UFUNCS}),
            "dtype": dtype_named,
            "eps": real,
            "equation": text,
        }

    def size(self, value: Any, depth: int = 0) -> Index:
        if isinstance(value, str):
            if value not in self._symbols:
                raise invalid(f"the symbol {quote(value)} is in the shape of no input")
            return self._symbols[value]
        if not isinstance(value, list):
            return index(integer(value))
        name = value[0] if value and depth < _DEEPEST else None
        if name not in ("add", "mul") and (name not in ("sub", "div", "rem", "min", "max") or len(value) != 3):
            raise wrong(value, 'a size, such as 8, "R" or ["add", "R", 1]')
        operands = [self.size(x, depth + 1) for x in value[1:]]
        if name in ("add", "mul", "sub"):
            combine = getattr(operator, name)
            return reduce(lambda a, b: _bounded(combine(a, b)), operands or [ZERO + (name == "mul")])
        return self._call(str(name), *operands)

    def _call(self, name: str, a: Index, b: Index) -> Index:
        """What is proved of the result holds only if neither operand wraps. Nor may the test of that."""
        rules = self._graph.sizes
        for x in (x for x in (a, b) if x.atom is None):
            for extreme in (x, -x):
                rules.require_at_most(extreme, _LARGEST, "a computed size must not overflow")
        if name in ("min", "max"):
            return rules.minimum(a, b) if name == "min" else rules.maximum(a, b)
        rules.require_at_most(1, b, "the divisor of a size must be positive")
        return call("div" if name == "div" else "mod", a, call("max", b, 1))

    def element(self, value: Any, dtype: DType) -> Index | Ratio | float:
        if isinstance(value, dict):
            size, over = field(value, "size", self.size), field(value, "over", integer, 1)
            if over < 1 or (over > 1 and not dtype.is_float):
                raise invalid('"over" must be positive, and is for floats only')
            return Ratio(size, over) if dtype.is_float else size
        if dtype.is_float:
            return real(value)
        if not isinstance(value, int) or not dtype.lowest <= value <= dtype.highest:
            raise wrong(value, f"a value of {dtype}")
        return int(value)

    def constant(self, raw: Mapping[str, Any]) -> Tensor:
        dtype, shape = field(raw, "dtype", dtype_named), field(raw, "shape", list_of(integer, MAX_RANK), ())
        elements = field(raw, "values", list_of(lambda x: self.element(x, dtype), LARGEST_LITERAL))
        if min(shape, default=0) < 0 or math.prod(shape) != len(elements):
            raise invalid(f"{len(elements)} values do not fill the shape {list(shape)}")
        if not elements:
            return self._graph.full(shape, 0, dtype)
        return self._graph.literal(np.fromiter(elements, object).reshape(shape), dtype)


def _bounded(size: Index) -> Index:
    if max(map(abs, size.terms.values()), default=0) > _LARGEST:
        raise invalid("a size has a factor above 2^62")
    return size
