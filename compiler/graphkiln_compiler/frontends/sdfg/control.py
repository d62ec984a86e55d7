"""Writes the tree of control flow as IR."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from graphkiln_compiler.errors import GraphError
from graphkiln_compiler.frontends.sdfg import nodes
from graphkiln_compiler.frontends.sdfg.dataflow import subject
from graphkiln_compiler.frontends.sdfg.declarations import AlreadyReported
from graphkiln_compiler.frontends.sdfg.graph import (
    Assignment,
    Choice,
    Compute,
    Dataflow,
    Exit,
    Header,
    Item,
    Loop,
    Move,
    Step,
)
from graphkiln_compiler.frontends.sdfg.loops import Counting, counting
from graphkiln_compiler.frontends.sdfg.memory import NeverSet
from graphkiln_compiler.frontends.sdfg.problems import Invalid, Report
from graphkiln_compiler.frontends.sdfg.state import State
from graphkiln_compiler.frontends.sdfg.syntax import Term
from graphkiln_compiler.frontends.sdfg.types import PointerType
from graphkiln_compiler.frontends.sdfg.variables import convert
from graphkiln_compiler.ir.expressions import FALSE, TRUE, Const, Expr, op, select
from graphkiln_compiler.ir.index import ZERO, Index, maximum
from graphkiln_compiler.ir.statements import Block, For, If, Jump, Statement, While
from graphkiln_compiler.ir.types import Var

MAX_NESTED_BRANCHES = 4


class Control:
    def __init__(self, state: State, report: Report) -> None:
        self._state, self._report = state, report
        self._b, self._variables = state.b, state.variables
        self._before_break: Callable[[], None] | None = None
        self._counters: set[Var] = set()

    def write(self, root: list[Item]) -> Block:
        self._state.memory.scope = root
        self._items(_without_last_frees([*root, Exit("return")])[:-1])
        body = self._b.finish()
        return body[:-1] if body and isinstance(body[-1], Jump) else body

    def _items(self, body: list[Item]) -> None:
        for item in body:
            if isinstance(item, Dataflow):
                for step in item.steps:
                    self._step(step)
            elif isinstance(item, Exit):
                if item.kind == "break" and self._before_break:
                    self._before_break()
                self._b.add(Jump(item.kind))
            else:
                try:
                    self._construct(item)
                except (Invalid, GraphError) as error:
                    self._report.add(error, item.where)

    def _construct(self, item: Assignment | Loop | Choice) -> None:
        if isinstance(item, Assignment):
            self._variables.write(item.symbol, self._state.evaluator.value(item.value.tree))
        elif isinstance(item, Loop):
            self._loop(item)
        elif len(item.branches) > MAX_NESTED_BRANCHES:
            self._long_choice(item)
        elif item.branches:
            self._choice(item.branches)

    def _step(self, step: Step) -> None:
        try:
            self._state.move(step) if isinstance(step, Move) else nodes.expand(step, self._state)
        except (Invalid, GraphError) as error:
            # The step that sets the pointer may be one that was refused.
            if not (isinstance(error, NeverSet) and self._report.problems):
                self._report.add(error, step.where, subject(step))
        except AlreadyReported:
            pass

    @contextmanager
    def _scope(self) -> Iterator[list[Statement]]:
        memory = self._state.memory
        outer, memory.scope = memory.scope, object()
        try:
            with self._b.block() as statements, self._variables.scope():
                yield statements
        finally:
            memory.scope = outer

    def _truth(self, condition: Term | None) -> Expr:
        return TRUE if condition is None else self._b.let(self._state.evaluator.truth(condition.tree))

    def _branch(self, body: list[Item]) -> tuple[Block, dict[str, Const]]:
        """The statements, and the constants that a branch of a single assignment leaves behind."""
        outer, self._state.in_branch = self._state.in_branch, True
        with self._scope() as statements, self._variables.scope() as learned:
            self._items(_without_last_frees(body))
            ends = {name: self._variables.known(name) for name in learned} if len(statements) == 1 else {}
        self._state.in_branch = outer
        return tuple(statements), {name: value for name, value in ends.items() if isinstance(value, Const)}

    def _choice(self, branches: list[tuple[Term | None, list[Item]]]) -> None:
        (first, body), *rest = branches
        condition = self._truth(first)
        then, if_true = self._branch(body)
        if rest and rest[0][0] is not None:
            with self._scope() as statements:
                self._choice(rest)
            return self._b.add(If(condition, then, tuple(statements)))
        orelse, if_false = self._branch(rest[0][1]) if rest else ((), {})
        if if_true and if_true.keys() == if_false.keys():  # how docc turns a comparison into a number
            for name, value in if_true.items():
                self._variables.write(name, select(condition, value, if_false[name]))
        else:
            self._b.add(If(condition, then, orelse))
        return None

    def _long_choice(self, choice: Choice) -> None:
        """Side by side, so that the number of branches does not become depth."""
        pending = self._b.cell(TRUE)
        for condition, body in choice.branches:
            with self._scope() as statements:
                holds = self._truth(condition)
                with self._b.when(holds):
                    self._b.store(pending, FALSE)
                    self._b.add(*self._branch(body)[0])
            self._b.add(If(pending, tuple(statements)))

    def _loop(self, loop: Loop) -> None:
        header = loop.header
        if header is None:
            return self._while(loop, lambda: None)
        start = self._state.evaluator.value(header.init.tree)
        found = counting(self._state, header, loop.written) if isinstance(start, Index) else None
        if found and found.step.constant is not None:
            return self._counted(loop, header, found, start)
        containers = self._state.declared.containers
        if not found or not loop.innermost or any(isinstance(containers[n], PointerType) for n in loop.written):
            return self._uncounted(loop, header, start)
        # Only the run knows whether the step leads toward the bound. Innermost loops are small enough to write twice.
        with self._scope() as toward:
            self._counted(loop, header, found, start)
        with self._scope() as away:
            if not self._report.problems:
                self._uncounted(loop, header, start)
        self._variables.forget([header.variable, *loop.written])
        return self._b.add(If(op("lt", ZERO, found.step * found.direction), tuple(toward), tuple(away)))

    def _counted(self, loop: Loop, header: Header, found: Counting, start: Expr) -> None:
        name, counter = header.variable, Var()
        dtype, first = self._state.declared.scalar(name), self._b.index(start)
        sizes = self._state.declared.is_size
        if dtype.size < 8 and not (first.vars and all(v in self._counters or sizes(v.name or "") for v in first.vars)):
            first = self._b.index(convert(first, dtype))
        count, value = found.count(first), first + found.step * counter
        self._counters.add(counter)
        self._variables.store(name, first + found.step * maximum(count, 0))
        outer, self._before_break = self._before_break, lambda: self._variables.store(name, value)
        self._variables.forget([name, *loop.written])
        with self._scope() as statements:
            self._variables.assume(name, self._variables.settled(value))
            self._items(_without_last_frees(loop.body))
        self._before_break = outer
        self._b.add(For(counter, count, tuple(statements)))

    def _uncounted(self, loop: Loop, header: Header, start: Expr) -> None:
        """The update comes at the top of each turn but the first, where `continue` reaches it too."""
        b, evaluator = self._b, self._state.evaluator
        self._variables.store(header.variable, start)
        self._variables.forget([header.variable])
        started = b.cell(FALSE) if "continue" in loop.exits else None

        def update() -> None:
            self._variables.write(header.variable, evaluator.value(header.update.tree))

        def test() -> None:
            if started is not None:
                with self._scope() as statements:
                    update()
                b.add(If(started, tuple(statements)))
                b.store(started, TRUE)
            b.add(If(op("not", self._truth(header.condition)), (Jump("break"),)))

        self._while(loop, test, None if started is not None else update)

    def _while(self, loop: Loop, first: Callable[[], None], last: Callable[[], None] | None = None) -> None:
        outer, self._before_break = self._before_break, None
        self._variables.forget(loop.written)
        try:
            with self._scope() as statements:
                first()
                self._items(_without_last_frees(loop.body))
                if last:
                    last()
        finally:
            self._before_break = outer
        self._b.add(While(tuple(statements)))


def _without_last_frees(body: list[Item]) -> list[Item]:
    """Drops the `Free`s just ahead of a `return`: the end of the run releases everything."""
    end = len(body)
    while end and isinstance(last := body[end - 1], Exit) and last.kind == "return":
        end -= 1
    start = end
    while 0 < start <= end < len(body) and isinstance(block := body[start - 1], Dataflow):
        if not all(isinstance(step, Compute) and step.code == "Free" and step.inputs for step in block.steps):
            break
        start -= 1
    return body if start == end else body[:start] + body[end:]
