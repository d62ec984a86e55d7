"""Writes statements. Inside a vector loop, control flow that differs between lanes becomes masks.

Code there only ever runs with at least one lane on, so what is the same in all lanes stays scalar and unmasked.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from graphkiln_compiler.analysis.costs import code_size
from graphkiln_compiler.analysis.dependences import body_accesses
from graphkiln_compiler.analysis.effects import jumps, leaves_early, lifetimes
from graphkiln_compiler.codegen import (
    access,
    allocation,
    atomics,
    checks,
    interleaved,
    neighbours,
    stopping,
    streaming,
    tasks,
)
from graphkiln_compiler.codegen.frame import Frame, LoopExits, Value
from graphkiln_compiler.codegen.values import constant, evaluate, integer, ramp, widened
from graphkiln_compiler.ir import statements as ir
from graphkiln_compiler.ir.expressions import Load, Op, neutral
from graphkiln_compiler.ir.index import ZERO
from graphkiln_compiler.ir.rewrite import walk
from graphkiln_compiler.ir.types import I32, I64, U32, Buffer

_MASKED_THROUGHOUT = 24  # above this many instructions a second copy of the body costs more than masks do


def write_body(f: Frame, block: ir.Block) -> None:
    """The top level, where each temporary is released after its last use."""
    last: dict[int, list[Buffer]] = {}
    for buffer, life in lifetimes(block).items():
        last.setdefault(life[-1], []).append(buffer)
    start = 0
    while start < len(block):
        end = start + _write_next(f, block, start)
        for buffer in (buffer for position in range(start, end) for buffer in last.get(position, ())):
            allocation.release(f, buffer)
        start = end


def write_block(f: Frame, block: ir.Block) -> None:
    block = interleaved.side_by_side(f, block) if f.lanes > 1 else block
    with ExitStack() as rest:
        position = 0
        while position < len(block):
            s = block[position]
            position += _write_next(f, block, position)
            if f.lanes > 1 and jumps(s) and position < len(block):
                skipping = f.fn.emit(f"load {f.mask_type}, ptr {f.loops[-1].again}")
                rest.enter_context(_among(f, f.restrict(f.invert(skipping))))


def _write_next(f: Frame, block: ir.Block, position: int) -> int:
    """Returns how many statements it wrote: some are written together."""
    s = block[position]
    if f.context.special and f.context.special(f, s):
        return 1
    if f.lanes > 1 and (group := interleaved.group_at(f, block, position)):
        interleaved.write_group(f, group)
        return len(group.members)
    if f.lanes > 1 and (group := neighbours.group_at(f, block, position)):
        neighbours.write_group(f, group)
        return len(group.members)
    _statement(f, s)
    return 1


@contextmanager
def _among(f: Frame, mask: str) -> Iterator[None]:
    with f.when(f.any(mask)):
        f.mask = mask
        yield


def _statement(f: Frame, s: ir.Statement) -> None:
    match s:
        case ir.Let(value=Op(name="threads", args=(most,))):
            f.bind(s.var, tasks.team_size(f, evaluate(f, most)))
        case ir.Let(value=Op(name="fused_mul", args=factors) as product):
            f.bind(s.var, evaluate(f, product))
            f.factors[s.var] = factors
        case ir.Let(value=Op(name="cast", args=(source,))) if (source.dtype, s.var.dtype) == (U32, I64):
            f.bind(s.var, evaluate(f, s.value))
            if f.context.has_cubes:
                f.unsigned[s.var] = source
        case ir.Let(value=value):
            f.bind(s.var, access.load(f, value.buffer, value.index) if isinstance(value, Load) else evaluate(f, value))
        case ir.Store():
            access.store(f, s)
        case ir.Check():
            checks.check(f, s)
        case ir.For():
            _for(f, s)
        case ir.If():
            _if(f, s)
        case ir.While():
            _repeat(f, s, Value("0"), None)
        case ir.Jump():
            _jump(f, s.kind)
        case ir.Alloc():
            allocation.allocate(f, s)
        case ir.Resize():
            allocation.resize(f, s)
        case ir.Alias():
            allocation.alias(f, s)
        case ir.Atomic():
            atomics.atomic(f, s)
        case ir.MatMul():
            tasks.multiply(f, s, _epilogue)


def _if(f: Frame, s: ir.If) -> None:
    condition = evaluate(f, s.condition)
    if condition.varying:
        for block, holds in ((s.then, condition.text), (s.orelse, f.invert(condition.text))):
            if block:
                with _among(f, f.restrict(holds)):
                    write_block(f, block)
        return
    otherwise, end = f.branch(condition.text), f.fn.fresh("end")
    for block, following in ((s.then, otherwise), (s.orelse, end)):
        with f.scope():
            write_block(f, block)
        f.fn.do(f"br label %{end}")
        f.fn.start(following)


def _jump(f: Frame, kind: str) -> None:
    if f.lanes > 1:
        for slot in (f.loops[-1].again, f.loops[-1].leave)[: 1 + (kind == "break")]:
            before = f.fn.emit(f"load {f.mask_type}, ptr {slot}")
            f.fn.do(f"store {f.mask_type} {f.fn.emit(f'or {f.mask_type} {before}, {f.active}')}, ptr {slot}")
        return
    if kind == "return":
        f.leave("0")
    else:
        f.fn.do(f"br label %{f.loops[-1].leave if kind == 'break' else f.loops[-1].again}")
    f.fn.start(f.fn.fresh("unreachable"))


def _for(f: Frame, loop: ir.For) -> None:
    count = checks.loop_count(f, loop.count)
    if loop.schedule.work is not None:
        tasks.spread(f, loop, count.text, _range)
    else:
        _range(f, loop, "0", count)


def _epilogue(f: Frame, nest: ir.For, rows: tuple[str, str], columns: tuple[str, str]) -> None:
    *setup, inner = nest.body
    assert isinstance(inner, ir.For)
    with _turns(f, Value(rows[0]), Value(rows[1]), 1) as (row, exits):
        f.bind(nest.var, row)
        write_block(f, tuple(setup))
        f.loops.append(exits)
        _range(f, inner, columns[0], Value(columns[1]))
        f.loops.pop()


def _range(f: Frame, loop: ir.For, begin: str, end: Value) -> None:
    """Runs a loop's iterations from `begin`, which is a multiple of its lanes if the loop is on threads."""
    reserved = [] if f.context.plain else allocation.reserve_ahead(f, loop.body, max(f.lanes, loop.schedule.lanes))
    if loop.count.vars <= f.tame | f.counters:
        f.counters.add(loop.var)
    if loop.schedule.lanes > 1:
        with streaming.over_range(f, Value(begin), end, loop.schedule.lanes // loop.schedule.registers):
            _vector_range(f, loop, Value(begin), end)
    else:
        with _keeping_partials(f, loop):
            _repeat(f, loop, Value(begin), end)
    f.counters.discard(loop.var)
    for buffer in reserved:
        del f.reserved[buffer]


def _reductions(loop: ir.For) -> dict[Buffer, str]:
    only = {buffer: next(iter(group)) for buffer, group in body_accesses(loop).items() if len(group) == 1}
    return {buffer: use.kind for buffer, use in only.items() if use.kind in ir.COMBINERS and use.at == ZERO}


def _start_partial(f: Frame, cell: Buffer, combine: str) -> None:
    access.start_partial(f, cell, Value(constant(neutral(combine, cell.dtype))))


@contextmanager
def _keeping_partials(f: Frame, loop: ir.For) -> Iterator[None]:
    """Where a unit adds up many short rows, as under a filter, their lanes are folded once, after the last."""
    kept: dict[tuple[Buffer, int], str] = {}
    inner = [s for s in walk(loop.body) if isinstance(s, ir.For)] if f.context.has_cubes and f.lanes == 1 else []
    if not loop.space and all(s.schedule.work is None for s in inner):
        for row in (s for s in inner if s.schedule.lanes > 1):
            widths = {row.schedule.lanes, row.schedule.lanes // row.schedule.registers}
            for cell, combine in _reductions(loop).items() & _reductions(row).items():
                kept |= {(cell, lanes): combine for lanes in widths if (cell, lanes) not in f.kept_partials}
    keys = sorted(kept, key=lambda key: (key[0].length.order, key[1]))
    for cell, lanes in keys:
        f.lanes = lanes
        _start_partial(f, cell, kept[cell, lanes])
        f.kept_partials[cell, lanes], f.lanes = f.partials.pop(cell), 1
    yield
    for cell, lanes in keys:
        f.lanes, f.partials[cell] = lanes, f.kept_partials.pop((cell, lanes))
        access.finish_partial(f, cell, kept[cell, lanes])


@contextmanager
def _turns(
    f: Frame, begin: Value, end: Value | None, step: int, period: int | None = None, once: bool = False
) -> Iterator[tuple[Value, LoopExits]]:
    """A scalar counter from `begin` while it is below `end`, or for ever. It can be stopped every `period` turns."""
    if period is None or period == 1 or end is None:
        with _counting(f, begin, end, step, once) as turn:
            if period:
                stopping.poll(f)
            yield turn
        return
    # Strips keep the look at the flag out of the loop itself.
    with _counting(f, begin, end, period * step) as (start, strips):
        stopping.poll(f)
        left = integer(f, "sub", end, start).text
        length = Value(f.fn.call("i64", "llvm.umin.i64", [("i64", left), ("i64", str(period * step))]))
        with _counting(f, start, integer(f, "add", start, length), step) as (counter, exits):
            yield counter, LoopExits(strips.leave, exits.again)


@contextmanager
def _counting(
    f: Frame, begin: Value, end: Value | None, step: int, once: bool = False
) -> Iterator[tuple[Value, LoopExits]]:
    """With `once`, the caller knows that there is one turn at most."""
    fn = f.fn
    body, exits = fn.fresh("loop"), LoopExits(fn.fresh("done"), fn.fresh("next"))
    once |= begin.text == "0" and end == Value(str(step))
    entered, before = integer(f, "icmp slt", begin, end).text if end else "true", fn.block
    following = f"%{body}.next"
    with f.looping(), f.scope():
        fn.do(f"br i1 {entered}, label %{body}, label %{exits.leave}")
        fn.start(body)
        counter = fn.emit(f"phi i64 [{begin.text}, %{before}], [{following}, %{exits.again}]")
        yield begin if once else Value(counter), exits
    f.join(exits.again)
    fn.do(f"{following} = add nsw i64 {counter}, {step}")
    more = "false" if once else fn.emit(f"icmp slt i64 {following}, {end.text}") if end else "true"
    fn.do(f"br i1 {more}, label %{body}, label %{exits.leave}")
    fn.start(exits.leave)


def _mask_slot(f: Frame) -> str:
    slot = f.fn.alloca(f.mask_type)
    f.fn.do(f"store {f.mask_type} zeroinitializer, ptr {slot}")
    return slot


def _repeat(f: Frame, loop: ir.For | ir.While, begin: Value, end: Value | None) -> None:
    """A loop whose counter is the same in all lanes, though some lanes may finish before others."""
    jumping = f.lanes > 1 and any(map(jumps, loop.body))
    finished = _mask_slot(f) if jumping else ""
    with _turns(f, begin, end if end and not end.varying else None, 1, stopping.period(f, loop)) as (counter, exits):
        if isinstance(loop, ir.For):
            f.bind(loop.var, counter)
        if jumping:
            f.mask = f.restrict(f.invert(f.fn.emit(f"load {f.mask_type}, ptr {finished}")))
        if end and end.varying:
            f.mask = f.restrict(integer(f, "icmp slt", counter, end).text)
        if jumping or (end and end.varying):
            running = f.fn.fresh("running")
            f.fn.do(f"br i1 {f.any(f.active)}, label %{running}, label %{exits.leave}")
            f.fn.start(running)
        f.loops.append(LoopExits(finished, _mask_slot(f)) if jumping else exits)
        write_block(f, loop.body)
        f.loops.pop()


def _vector_range(f: Frame, loop: ir.For, begin: Value, end: Value) -> None:
    """Whole vectors first, then the rest under a mask, a register at a time."""
    lanes, target = loop.schedule.lanes, f.context.module.target
    count = loop.count.constant
    if count is not None and count % lanes == 0 and (loop.schedule.work is not None or begin.text == "0"):
        return _vectors(f, loop, begin, end, lanes, masked=False)
    if loop.schedule.registers > 1 or not (target.has_masks and code_size(loop.body) > _MASKED_THROUGHOUT):
        spare = integer(f, "and", integer(f, "sub", end, begin), Value(str(lanes - 1)))
        middle = integer(f, "sub", end, spare)
        with f.when(integer(f, "icmp slt", begin, end).text):
            _vectors(f, loop, begin, middle, lanes, masked=False)
            _vectors(f, loop, middle, end, lanes // loop.schedule.registers, masked=True, tail=True)
        return None
    return _vectors(f, loop, begin, end, lanes, masked=True)


def _vectors(f: Frame, loop: ir.For, begin: Value, end: Value, lanes: int, masked: bool, tail: bool = False) -> None:
    kept = {cell: f.kept_partials[cell, lanes] for cell in _reductions(loop) if (cell, lanes) in f.kept_partials}
    cells = {cell: combine for cell, combine in _reductions(loop).items() if cell not in kept}
    with f.when(integer(f, "icmp slt", begin, end).text if cells else "true"):
        f.lanes, f.lane_var, f.vector_body = lanes, loop.var, loop.body
        for cell, combine in cells.items():
            _start_partial(f, cell, combine)
        f.partials |= kept
        period, once = (None, lanes == loop.schedule.lanes) if tail else (stopping.period(f, loop), False)
        with _turns(f, begin, end, lanes, period, once) as (counter, _):
            f.bind(loop.var, counter)
            f.mask = _first_lanes(f, integer(f, "sub", end, counter).text) if masked else None
            streaming.prefetch(f, loop.schedule.prefetch)
            f.loops.append(LoopExits("", _mask_slot(f) if leaves_early(loop) else ""))
            write_block(f, loop.body)
            f.loops.pop()
        for cell, combine in cells.items():
            f.lanes = lanes
            access.finish_partial(f, cell, combine)
        f.lanes, f.lane_var, f.partials = 1, None, {}


def _first_lanes(f: Frame, remaining: str) -> str:
    """A mask of the first `remaining` lanes, of which there is at least one."""
    count = f.fn.call("i64", "llvm.umin.i64", [("i64", remaining), ("i64", str(f.lanes))])
    if f.context.module.target.has_masks:
        bits = f.fn.emit(f"lshr i64 -1, {f.fn.emit(f'sub i64 64, {count}')}")
        bits = bits if f.lanes == 64 else f.fn.emit(f"trunc i64 {bits} to i{f.lanes}")
        return f.fn.emit(f"bitcast i{f.lanes} {bits} to {f.mask_type}")
    # LLVM 22 turns the all-false half of a constant mask into a plain load on AVX, so it must not see the count.
    count = f.fn.emit(f'call i64 asm "", "=r,0"(i64 {count})')
    narrow = widened(f, Value(f.fn.emit(f"trunc i64 {count} to i32")), I32)
    return f.fn.emit(f"icmp slt <{f.lanes} x i32> {ramp(f.lanes, 1, 'i32')}, {narrow}")
