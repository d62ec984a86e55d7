"""Random code for the units of a cube, free of races, with collectives under uniform and divergent control flow."""

import random

import numpy as np

from graphkiln_compiler.ir.builder import Builder
from graphkiln_compiler.ir.collectives import FOLDS, SHUFFLES, Barrier, Plane
from graphkiln_compiler.ir.expressions import Load, cast, const, op
from graphkiln_compiler.ir.index import ZERO, index, mod
from graphkiln_compiler.ir.interpreter import KernelFault
from graphkiln_compiler.ir.statements import For, If, Jump, Kernel, While
from graphkiln_compiler.ir.types import U32, Buffer, Var

CUBES = 2
SHAPES = [(1,), (5,), (32,), (2, 32), (40,), (3, 12)]


def random_kernel(seed):
    """The kernel, whose arguments are the arrays `x` and `y`, and the length of each."""
    writer = _Writer(random.Random(seed))
    return writer.kernel(), CUBES * writer.units


def outcome(run, kernel, length):
    arguments = {"x": np.random.default_rng(0).integers(0, 99, length, np.uint32), "y": np.zeros(length, np.uint32)}
    try:
        run(kernel, arguments)
    except KernelFault as error:
        return error.fault
    return arguments["y"].tolist()


class _Writer:
    def __init__(self, rng):
        self.rng, self.b = rng, Builder()
        self.x, self.y, self.cube = Buffer(U32, "x"), Buffer(U32, "y"), Var()
        self.loops = [(Var(), count) for count in rng.choice(SHAPES)]
        self.unit, self.units = ZERO, 1
        for var, count in self.loops:
            self.unit, self.units = self.unit * count + var, self.units * count
        self.own = self.unit + index(self.cube) * self.units
        self.shared = self.b.alloc(U32, self.units)
        self.in_loop = False
        self.has_barriers = rng.random() < 0.6
        self.spread = rng.choice([0.1, 0.5])  # how often a value may differ between units

    def kernel(self):
        b = self.b
        with b.block() as body:
            self.block(
                [cast(self.cube, U32), Load(self.x, ZERO)], [cast(self.unit, U32), Load(self.x, self.own)], [], 0
            )
            self.plane(const(U32, 1), const(U32, 1))
        for var, count in reversed(self.loops):
            body = [For(var, index(count), tuple(body), space="units")]
        b.add(*body)
        return Kernel("random", (self.x, self.y), (For(self.cube, index(CUBES), b.finish(), space="cubes"),))

    def value(self, common, own):
        pool = common + own if self.rng.random() < self.spread else common
        name, extra = self.rng.choice(["add", "xor", "mul"]), const(U32, self.rng.randrange(9))
        return op("add", op(name, self.rng.choice(pool), self.rng.choice(pool)), extra)

    def small(self, common, own):
        return op("rem", self.value(common, own), const(U32, 3))

    def record(self, value):
        place = Load(self.y, self.own)
        self.b.store(place, op("add", op("mul", place, const(U32, 31)), value))

    def plane(self, value, other):
        var, name = Var(U32), self.rng.choice([*FOLDS, *SHUFFLES, "ballot"])
        combine = self.rng.choice(["add", "max", "xor"]) if name in FOLDS else None
        value = op("lt", value, other) if name == "ballot" else value
        self.b.add(Plane(var, name, value, combine, other if name in SHUFFLES else None))
        return var

    def nested(self, common, own, cells, depth):
        with self.b.block() as body:
            self.block(common, own, cells, depth + 1)
        return tuple(body)

    def block(self, common, own, cells, depth):
        """`common` values start out the same in all units, though a store to a cell among them may change that."""
        b, rng, common, own, cells = self.b, self.rng, list(common), list(own), list(cells)
        for _ in range(rng.randint(2, 9 - 2 * depth)):
            kind = rng.choice(["let", "cell", "array", "store", "store", "plane", "trade", "jump", "nest", "nest"])
            value = self.value(common, own)
            if kind == "let":
                common.append(b.let(value))
            elif kind == "cell":
                cells.append(b.cell(value))
                common.append(cells[-1])
            elif kind == "array":
                array = b.alloc(U32, 3)
                cells += [Load(array, b.index(self.small(common, own))) for _ in range(2)]
                own.append(cells[-1])
            elif kind == "store" and cells:
                b.store(rng.choice(cells), value, rng.choice([None, "add"]))
            elif kind == "plane":
                own.append(self.plane(rng.choice(own), value))
            elif kind == "trade" and self.has_barriers:
                own.append(self.trade(rng.choice(own)))
            elif kind == "jump":
                with b.when(op("eq", self.small(common, own), const(U32, 0))):
                    b.add(Jump(rng.choice(["break", "continue"]) if self.in_loop else "continue"))
            elif kind == "nest" and depth < 3:
                self.compound(common, own, cells, depth)
            if rng.random() < 0.4:
                self.record(rng.choice(common + own))

    def trade(self, value):
        b = self.b
        if self.rng.random() < 0.2:
            b.add(Barrier("plane", self.rng.choice(["wait", "whole"])))
            return value
        b.store(Load(self.shared, self.unit), value)
        b.add(Barrier())
        taken = b.let(Load(self.shared, mod(self.unit + 1, self.units)))
        b.add(Barrier())
        return taken

    def compound(self, common, own, cells, depth):
        b, kind, outer = self.b, self.rng.choice([If, If, For, While]), self.in_loop
        limit = b.let(self.small(common, own))
        self.in_loop = outer or kind is not If
        if kind is If:
            sides = [self.nested(common, own, cells, depth) for _ in range(self.rng.randint(1, 2))]
            b.add(If(op("ne", limit, const(U32, 0)), *sides))
        elif kind is For:
            var = Var()
            b.add(For(var, b.index(limit), self.nested([*common, cast(var, U32)], own, cells, depth)))
        else:
            turns = b.cell(const(U32, 0))
            with b.block() as head:
                b.add(If(op("lt", limit, turns), (Jump("break"),)))
                b.store(turns, const(U32, 1), "add")
            b.add(While((*head, *self.nested([*common, turns], own, cells, depth))))
        self.in_loop = outer
