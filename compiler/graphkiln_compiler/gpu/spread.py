"""A parallel nest with a unit for each point, or for each few neighbouring points."""

from collections.abc import Sequence

from graphkiln_compiler.gpu import groups, storage
from graphkiln_compiler.gpu.launches import UNITS, Axis, Launch, locate, pieces, points
from graphkiln_compiler.ir.builder import Builder
from graphkiln_compiler.ir.expressions import op
from graphkiln_compiler.ir.index import ONE, index
from graphkiln_compiler.ir.rewrite import substitute
from graphkiln_compiler.ir.statements import Block, For, If
from graphkiln_compiler.ir.types import Var


def spread(axes: Sequence[Axis], body: Block, width: int = 1, exact: bool = False) -> Launch:
    """Each unit takes `width` points of the last axis. `exact` says that none are left over."""
    if width > 1:
        group = Var()
        body = _group(axes[-1], body, group, width, exact)
        axes = [*axes[:-1], (group, pieces(axes[-1][1], width))]
    cube, unit, total = Var(), Var(), points(axes)
    units = UNITS if axes else 1
    position = index(cube) * units + unit
    body, temporaries = storage.to_global(body, storage.too_large_for_a_unit(body), position, total)
    b = Builder()
    with b.when(op("lt", position, total)):
        locate(b, axes, position)
        b.add(*body)
    cubes = pieces(total, units) if axes else ONE
    return Launch(((cube, cubes),), (), ((unit, index(units)),), b.finish(), temporaries)


def _group(axis: Axis, body: Block, group: Var, width: int, exact: bool) -> Block:
    (var, count), first, turn = axis, index(group) * width, Var()
    whole = groups.interleave(body, var, first, width)
    if exact:
        return whole
    rest = For(turn, count - first, substitute(body, {var: first + turn}))
    return (If(op("le", first + width, count), whole, (rest,)),)
