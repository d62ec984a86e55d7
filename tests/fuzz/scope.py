"""What a random kernel has at hand while it is being written: sizes, arrays, and positions that are in range."""

from contextlib import contextmanager
from dataclasses import dataclass, replace

from graphkiln_compiler.ir.builder import Builder
from graphkiln_compiler.ir.expressions import cast, const, op
from graphkiln_compiler.ir.index import ZERO, index, maximum, minimum, mod
from graphkiln_compiler.ir.types import DTYPES, F32, F64, I8, I32, I64, U8, U32, U64, Buffer, Var
from graphkiln_compiler.tensor.view import View, dense, temporary
from tests.fuzz.values import Expressions


@dataclass(frozen=True)
class Axis:
    """One of the kernel's sizes, less `cut`."""

    size: int
    cut: int = 0


@dataclass(frozen=True)
class Array:
    view: View
    axes: tuple


class Scope:
    def __init__(self, rng, sizes, math):
        self.rng, self.sizes, self.b = rng, sizes, Builder()
        self.may_fault = rng.random() < 0.15
        self.expressions = Expressions(rng, self.b, math == "strict", self.may_fault)
        common = [F32, F32, F32, F32, F64, I32, I64]
        main = rng.choice(common if rng.random() < 0.8 else list(DTYPES.values()))
        self.dtypes = [main] * 4 + rng.sample(list(DTYPES.values()), rng.choice([0, 0, 1, 2]))
        self.shapes = set()  # of every array, as axes
        self.parameters = []  # arrays
        self.scalar_parameters = []
        self.knobs = {}  # integer parameters that steer indices, each with its usual value
        self.has_knobs = rng.random() < 0.25
        self.arrays = []  # the newest last
        self.positions = []  # (index, axis): the index lies within the axis
        self.values = []

    def chance(self, probability):
        return self.rng.random() < probability

    def recent(self, items):
        return items[-1 - min(int(self.rng.expovariate(0.6)), len(items) - 1)]

    def dtype(self):
        return self.rng.choice(self.dtypes)

    def length(self, axis):
        return self.sizes[axis.size] - axis.cut

    def shape(self, axes):
        return [self.length(axis) for axis in axes]

    def axes(self):
        """Mostly those of a recent array, so that neighbouring nests can fuse."""
        if self.arrays and self.chance(0.65):
            axes = list(self.recent(self.arrays).axes)
        else:
            axes = [Axis(n) for n in self.rng.choice([[0, 1], [0, 1], [0, 1], [1, 0], [1], [0], [2, 0, 1], [0, 0], []])]
        return tuple(replace(a, cut=self.rng.randint(0, 2)) if self.chance(0.1) else a for a in axes)

    @contextmanager
    def nested(self):
        """Forgets what a block binds, once it has ended."""
        kept = [(items, list(items)) for items in (self.positions, self.values)]
        arrays = list(self.arrays)
        yield
        self.arrays[:] = [x for x in self.arrays if x in arrays or x.view.buffer.name]
        for items, before in kept:
            items[:] = before

    def new_parameter(self, axes, dtype=None):
        self.shapes.add(tuple(axes))
        buffer = Buffer(dtype or self.dtype(), f"a{len(self.parameters)}")
        self.parameters.append(Array(dense(buffer, self.shape(axes)), tuple(axes)))
        self.arrays.insert(self.rng.randint(0, len(self.arrays)), self.parameters[-1])
        return self.parameters[-1]

    def new_temporary(self, axes, dtype=None):
        self.shapes.add(tuple(axes))
        return Array(temporary(self.b, dtype or self.dtype(), self.shape(axes)), tuple(axes))

    def note_written(self, array):
        self.arrays[:] = [*(x for x in self.arrays if x is not array), array]

    def scalar(self):
        if self.values and self.chance(0.7):
            return self.recent(self.values)
        self.scalar_parameters.append(Var(self.dtype(), f"s{len(self.scalar_parameters)}"))
        return self.scalar_parameters[-1]

    def knob(self, usual):
        """`usual`, as a parameter that some runs set to something else."""
        var = Var(self.rng.choice([I64, I64, I32, U32, I8]), f"p{len(self.knobs)}")
        self.knobs[var] = usual
        return index(var) if var.dtype is I64 or self.chance(0.5) else self.b.index(var)

    def _placed(self, at, within, axis):
        """Shifts or flips an index that lies `within` one axis, so that it lies in `axis`."""
        at += self.rng.randint(0, within.cut - axis.cut)
        if self.has_knobs and self.chance(0.12):
            at = at * self.knob(1) if self.chance(0.5) else at + self.knob(0)
        if self.may_fault and self.chance(0.06):
            at += self.rng.choice([-1, 1])
        return self.length(axis) - 1 - at if self.chance(0.07) else at

    def position(self, axis, avoid=()):
        known = [(at, a) for at, a in self.positions if a.size == axis.size and a.cut >= axis.cut]
        known = [(at, a) for at, a in known if at not in avoid] or known
        if known and self.chance(0.9):
            at = self._placed(*self.recent(known), axis)
            return self._through_narrow_integers(at) if self.chance(0.04) else at
        length, integers = self.length(axis), [x for x in self.values if x.dtype.is_integer]
        if not (integers or self.positions) or self.chance(0.4):
            return self.rng.choice([ZERO, length - 1])
        if integers and (not self.positions or self.chance(0.7)):
            at = self.b.index(cast(self.recent(integers), I64))
        else:
            at = self.recent(self.positions)[0] + self.rng.randint(-1, 1)
        if self.may_fault and self.chance(0.3):
            return at
        return minimum(maximum(at, 0), length - 1) if self.chance(0.6) else mod(maximum(at, 0), length)

    def _through_narrow_integers(self, at):
        dtype = self.rng.choice([I32, U32, U8, U64])
        return self.b.index(op("add", cast(at - 1, dtype), const(dtype, 1)))

    def element(self, array):
        chosen = []
        for axis in reversed(array.axes):
            chosen.insert(0, self.position(axis, chosen))
        return array.view[chosen]

    def window(self, array, axes, exact=False):
        """A view of `array` along `axes`: sliced, flipped, transposed and broadcast.

        With `exact` it is None unless the two have their axes in common.
        """
        free, strides, offset = list(range(len(axes))), [ZERO] * len(axes), array.view.offset
        if self.chance(0.15):
            self.rng.shuffle(free)
        for axis, stride in zip(array.axes, array.view.strides, strict=True):
            match = next((n for n in free if axes[n].size == axis.size and axes[n].cut >= axis.cut), None)
            if match is None or (not exact and self.chance(0.04)):
                if exact:
                    return None
                offset += self.position(axis) * stride
                continue
            free.remove(match)
            step = Var()
            slope, start = self._placed(index(step), axes[match], axis).linear(step)
            strides[match], offset = slope * stride, offset + start * stride
        return None if exact and free else View(array.view.buffer, tuple(self.shape(axes)), tuple(strides), offset)

    def array_for(self, axes, dtype=None):
        """An array that has something to do with `axes`."""
        sizes = {axis.size for axis in (*axes, *(axis for _, axis in self.positions))}
        fitting = [x for x in self.arrays if {a.size for a in x.axes} <= sizes and dtype in (None, x.view.dtype)]
        if fitting and self.chance(0.85):
            return self.recent(fitting)
        return self.new_parameter([Axis(a.size) for a in axes if self.chance(0.9)][:3], dtype)

    def operand(self, axes):
        return self.window(self.array_for(axes), axes)
