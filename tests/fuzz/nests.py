"""Loops that are no tensor operation: triangles, carried cells, gathers, scatters, branches and jumps."""

from contextlib import ExitStack

from graphkiln_compiler.ir import statements as s
from graphkiln_compiler.ir.expressions import Load, const, op
from graphkiln_compiler.ir.index import ZERO, div, maximum, minimum, mod, product
from graphkiln_compiler.ir.types import I32, Var
from tests.fuzz.scope import Axis
from tests.fuzz.values import combiners


def counted(scope, axis, body):
    """A loop within `axis`, in one of the forms that a range can take."""
    rng, length = scope.rng, scope.length(axis)
    outer = [at for at, other in scope.positions if other.size == axis.size and other.cut >= axis.cut]
    forms = [(length, 0, 1)] * 9 + [(div(length, 2), 1, 2), (div(length + 1, 2), 0, 2), (length, length - 1, -1)]
    forms.append((minimum(length, 5), 0, 1))
    if scope.has_knobs:
        forms += [(length - scope.knob(1), 0, 1), (minimum(length, scope.knob(4)), 0, 1)] if scope.chance(0.5) else []
    if scope.positions and scope.chance(0.1):  # a row of a sparse matrix
        ends = (scope.element(scope.array_for([scope.positions[-1][1]], I32)) for _ in range(2))
        first, stop = (scope.b.index(end) for end in ends)
        if not scope.may_fault:
            first, stop = maximum(first, 0), minimum(stop, length)
        forms = [(stop - first, first, 1)]
    for at in outer:
        forms += [(at, 0, 1), (at + 1, 0, 1), (length - at, at, 1), (length - at - 1, at + 1, 1)] * 2
    count, start, step = rng.choice(forms)
    with scope.nested(), scope.b.loop(count) as i:
        scope.positions.append((i * step + start, axis))
        body()


class Nest:
    def __init__(self, scope):
        self.scope, self.rng, self.b = scope, scope.rng, scope.b
        self.axes = scope.axes() or (Axis(1),)
        self.has_control_flow = scope.chance(0.5)

    def write(self):
        scope, axes = self.scope, self.axes
        if scope.chance(0.6):
            scope.note_written(scope.new_temporary(axes))
        if len(axes) == 2 and scope.chance(0.15):
            self._collapsed(*axes)
        else:
            self._loops(list(axes) if scope.chance(0.8) else list(axes)[::-1])

    def _collapsed(self, outer, inner):
        scope, width = self.scope, self.scope.length(inner)
        with scope.nested(), self.b.loop(scope.length(outer) * width) as i:
            scope.positions += [(div(i, width), outer), (mod(i, width), inner)]
            self._body([])

    def _loops(self, axes):
        counted(self.scope, axes[0], lambda: self._body(axes[1:]))

    def _body(self, axes):
        """What runs in a loop, around the loops over the remaining axes."""
        scope = self.scope
        if not axes:
            for _ in range(self.rng.choice([0, 0, 1, 2])):
                self._statement(2)
            return self._store()
        for _ in range(self.rng.choice([1, 1, 1, 2])):
            cell = self._cell() if scope.chance(0.4) else None
            if scope.chance(0.25):
                self._statement(1)
            self._loops(axes)
            if cell:
                scope.values.append(self.b.let(cell))
                self._store(cell)

    def _cell(self):
        cell = self.scope.new_temporary(())
        if self.scope.chance(0.8):
            self.b.store(cell.view[()], self.scope.expressions.constant(cell.view.dtype))
        self.scope.note_written(cell)
        return cell.view[()]

    def _array(self):
        return self.scope.array_for([axis for _, axis in self.scope.positions[-2:]])

    def _leaves(self):
        scope = self.scope
        makers = [lambda: scope.element(self._array())] * 6 + [scope.scalar, lambda: scope.recent(scope.positions)[0]]
        return [self.rng.choice(makers)() for _ in range(self.rng.choice([1, 2, 2, 3]))]

    def _store(self, *leaves):
        scope, array = self.scope, self._array()
        dtype, place = array.view.dtype, scope.element(array)
        is_reduction = combiners(dtype) and scope.chance(0.25 if len(array.axes) >= len(self.axes) else 0.7)
        combine = self.rng.choice(combiners(dtype)[:1] * 4 + combiners(dtype)) if is_reduction else None
        value = scope.expressions.using(dtype, [*leaves, *self._leaves()])
        if combine and scope.chance(0.4):  # spelled out, for the optimizer to recognize
            value, combine = op(combine, *self.rng.sample([place, value], 2)), None
        self.b.store(place, value, combine)
        scope.note_written(array)

    def _statement(self, depth):
        choices = [self._store, self._let, self._let, self._subscript, self._window, self._scratch_row]
        choices.append(self._atomic if self.scope.chance(0.3) else self._flag)
        if self.has_control_flow and depth:
            choices += [lambda: self._branch(depth - 1)] * 3 + [self._jump, lambda: self._while(depth - 1)]
            choices.append(lambda: counted(self.scope, Axis(2), self._store))
        if self.scope.may_fault:
            choices.append(self._check)
        self.rng.choice(choices)()

    def _let(self):
        self.scope.values.append(self.b.let(self.scope.expressions.using(self.scope.dtype(), self._leaves())))

    def _subscript(self):
        """Reads an index from memory, and makes it the likeliest position along some axis."""
        scope, axis = self.scope, self.rng.choice(self.axes)
        scope.values.append(self.b.let(scope.element(scope.array_for(self.axes[-1:], I32))))
        positions, scope.positions = scope.positions, []
        at = scope.position(axis)
        scope.positions = positions
        positions.append((at, axis))

    def _window(self):
        """A sliding window, as in a convolution: within a margin, or padded by a branch."""
        scope, cell = self.scope, self._cell()
        at, axis = scope.recent(scope.positions)
        width = axis.cut + 1 if axis.cut else self.rng.choice([2, 3, 5])
        with scope.nested(), self.b.loop(width) as k, ExitStack() as padding:
            at += k if axis.cut else k - 1
            if not axis.cut:
                padding.enter_context(self.b.when(op("and", op("le", ZERO, at), op("lt", at, scope.length(axis)))))
            scope.positions.append((at, Axis(axis.size)))
            value = scope.expressions.using(cell.dtype, [scope.element(self._array())])
            self.b.store(cell, value, self.rng.choice(combiners(cell.dtype) or [None]))
        scope.values.append(self.b.let(cell))

    def _scratch_row(self):
        """A temporary whose size changes from one iteration to the next."""
        scope = self.scope
        length = minimum(scope.recent(scope.positions)[0], 5) + 1
        row = self.b.alloc(scope.dtype(), length)
        with self.b.loop(length - self.rng.choice([0, 0, 1])) as k:
            self.b.store(Load(row, k), scope.expressions.using(row.dtype, [k, *self._leaves()]))
        scope.values.append(self.b.let(Load(row, self.rng.choice([ZERO, length - 1, div(length, 2)]))))

    def _flag(self):
        """A choice, spelled as a branch that sets a cell."""
        scope, cell = self.scope, self._cell()
        sides = []
        for _ in range(self.rng.choice([1, 2])):
            leaves = [scope.scalar(), cell][: self.rng.choice([1, 2])]
            with self.b.block() as side:
                self.b.store(cell, scope.expressions.using(cell.dtype, leaves))
            sides.append(tuple(side))
        self.b.add(s.If(self._condition(), *sides))
        scope.values.append(self.b.let(cell))

    def _atomic(self):
        scope = self.scope
        place, old = scope.element(scope.array_for(self.axes[-1:], I32)), Var(I32)
        name = self.rng.choice(["add", "max", "xor", "swap", "compare_swap"])
        value, expected = (
            scope.expressions.using(I32, self._leaves()),
            const(I32, 1) if name == "compare_swap" else None,
        )
        self.b.add(s.Atomic(old, place.buffer, place.index, name, value, expected))
        scope.values.append(old)

    def _condition(self):
        scope = self.scope
        if scope.chance(0.3):
            return scope.expressions.condition([at for at, _ in scope.positions] + [scope.length(self.axes[0]) - 1])
        return scope.expressions.condition(self._leaves())

    def _block(self, depth):
        with self.scope.nested(), self.b.block() as body:
            if self.scope.chance(0.4):
                self._statement(depth)
            self._store()
        return tuple(body)

    def _branch(self, depth):
        scope = self.scope
        if scope.chance(0.25):  # the access is in range only thanks to the branch
            at, axis = scope.recent(scope.positions)
            tests = [(op("lt", at + 1, scope.length(axis)), 1), (op("lt", ZERO, at), -1)]
            condition, shift = self.rng.choice(tests)
            with scope.nested():
                scope.positions.append((at + shift, axis))
                return self.b.add(s.If(condition, self._block(depth)))
        self.b.add(s.If(self._condition(), self._block(depth), self._block(depth) if scope.chance(0.4) else ()))

    def _jump(self):
        kind = self.rng.choice(["break", "break", "continue", "continue", "return"])
        self.b.add(s.If(self._condition(), (*(self._block(0) if self.scope.chance(0.3) else ()), s.Jump(kind))))

    def _while(self, depth):
        scope = self.scope
        left = self.b.cell(op("and", scope.expressions.using(I32, self._leaves()), const(I32, 3)))
        with scope.nested(), self.b.block() as body:
            self.b.add(s.If(op("le", left, const(I32, 0)), (s.Jump("break"),)))
            self.b.store(left, op("sub", left, const(I32, 1)))
            scope.values.append(self.b.let(left))
            self.b.add(*self._block(depth))
        self.b.add(s.While(tuple(body)))

    def _check(self):
        axis = self.rng.choice(self.axes)
        self.b.add(s.Check(self.scope.position(axis), self.scope.length(axis)))


def flat(scope):
    """One loop over all of some arrays' elements, whatever their rank."""
    first = scope.array_for(scope.axes())
    peers = [x for x in scope.arrays if first.axes in (x.axes, x.axes[::-1])]
    out = scope.recent(peers) if scope.chance(0.3) else scope.new_temporary(first.axes)
    with scope.b.loop(product(first.view.shape)) as i:
        loads = [Load(x.view.buffer, i) for x in (first, scope.recent(peers))]
        scope.b.store(Load(out.view.buffer, i), scope.expressions.using(out.view.dtype, loads))
    scope.note_written(out)
