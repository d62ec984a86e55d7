"""The shape of an SDFG's result."""

import math
from collections.abc import Mapping
from typing import Any

from graphkiln_compiler.errors import ArgumentError
from graphkiln_compiler.sizes.bindings import Shape
from graphkiln_compiler.sizes.formulas import evaluate, reach, show_shape


def result_shape(name: str, facts: Mapping[str, Any], values: Mapping[str, int], requested: Shape | None) -> Shape:
    found = _found(facts, values)
    if requested is None:
        if found is None:
            raise ArgumentError(f"the graph does not tell the shape of its result '{name}': send shape.{name}")
        return found
    if found is not None:
        have, need = math.prod(requested), math.prod(found)
        if have < need or (have > need and facts["complete"]):
            raise ArgumentError(f"shape.{name} is {show_shape(requested)}, but the graph writes {need} elements there")
    return requested


def _found(facts: Mapping[str, Any], values: Mapping[str, int]) -> Shape | None:
    shapes = [tuple(max(0, evaluate(size, values)) for size in shape) for shape in facts["shapes"]]
    if facts["branches"] and len(set(shapes)) > 1:
        return None
    written = reach(facts["sites"], values)
    if shapes and math.prod(widest := max(shapes, key=math.prod)) >= written:
        return widest
    return (written,) if written or (facts["complete"] and facts["sites"]) else None
