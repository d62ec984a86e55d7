"""What makes kernels quick must hold on the inputs at its borders: odd sizes, other strides, indices out of line."""

import gzip
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from graphkiln_compiler import pipeline
from graphkiln_compiler.cubes import drop_empty_notes, roll_repeats
from graphkiln_compiler.cubes.lines import reroll_lines
from graphkiln_compiler.cubes.tiles import drop_tile_checks
from graphkiln_compiler.ir import interpreter
from graphkiln_compiler.ir.builder import Builder
from graphkiln_compiler.ir.expressions import Load, Op, cast, const, op
from graphkiln_compiler.ir.index import ZERO, index
from graphkiln_compiler.ir.interpreter import KernelFault
from graphkiln_compiler.ir.rewrite import walk
from graphkiln_compiler.ir.statements import Check, Fault, For, If, Jump, Kernel, Let, Store, While
from graphkiln_compiler.ir.types import I32, U32, U64, Buffer, Var
from graphkiln_compiler.passes.simplify import simplify
from graphkiln_compiler.target import resolve
from tests.cubecl.running import run
from tests.support import kernels

KERNELS = Path(__file__).parents[2] / "benchmarks" / "cubecl_kernels"
UNITS = 32


@cache
def graph(name):
    return gzip.decompress((KERNELS / f"{name}.json.gz").read_bytes())


def random(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def launch(name, cubes, shape, query=None, dtype=np.float32, **inputs):
    return run("native", graph(name), inputs | {"y": np.zeros(shape, dtype)}, {"cubes": cubes} | (query or {}))["y"]


def windows(x, taps, step, axes):
    view = np.lib.stride_tricks.sliding_window_view(x, (taps, taps), axes)
    return view[(slice(None),) * axes[0] + (slice(None, None, step),) * 2]


@pytest.mark.parametrize(("size", "taps", "step", "pad"), [(13, 3, 1, 1), (21, 3, 2, 0), (50, 5, 3, 2), (2, 1, 1, 0)])
def test_a_convolution_with_any_step(size, taps, step, pad):
    x, w = random(2, 3, size, size), random(4, 3, taps, taps)
    padded = np.pad(x, [(0, 0), (0, 0), (pad, pad), (pad, pad)])
    expected = np.einsum("ncrsij,fcij->nfrs", windows(padded, taps, step, (2, 3)), w)
    y = launch("convolution", str(expected.size // 128 + 1), expected.shape, x=x, w=w, step=step, pad=pad)
    np.testing.assert_allclose(y, expected, atol=1e-4)


@pytest.mark.parametrize("channels", [4, 12, 64, 148])
def test_a_convolution_on_either_axis(channels):
    x, w = random(9, 9, channels), random(7, 3, 3, channels)
    expected = np.einsum("rscij,fijc->rsf", windows(x, 3, 1, (0, 1)), w)
    np.testing.assert_allclose(launch("convolution_lines", "2", expected.shape, x=x, w=w), expected, atol=2e-4)


@pytest.mark.parametrize("columns", [1, 3, 40, 200])
@pytest.mark.parametrize("is_transposed", [False, True])
def test_a_product_with_any_strides(columns, is_transposed):
    w, x = random(150, columns), random(columns)
    view = {"shape.w": f"150,{columns}", "strides.w": "1,150"} if is_transposed else {}
    y = launch("strided_gemv", "3", 150, view, w=w.T if is_transposed else w, x=x)
    np.testing.assert_allclose(y, w @ x, atol=1e-4)


@pytest.mark.parametrize("columns", [16, 208])
def test_a_product_of_bytes(columns):
    x, *rows = np.random.default_rng(0).integers(-128, 128, (101, columns), np.int8)
    y = launch("byte_gemv", "2", 100, dtype=np.int32, w=np.array(rows), x=x)
    np.testing.assert_array_equal(y, np.array(rows, np.int32) @ x)


@pytest.mark.parametrize("columns", [8, 128, 500])
def test_argmax_keeps_the_first_of_equals(columns):
    x = random(10, columns).round()
    np.testing.assert_array_equal(launch("plane_argmax", "1,3", 10, dtype=np.uint32, x=x), x.argmax(1))


def test_attention_with_its_loops_rolled_up():
    q, k, v = random(3, 2, 45, 64)
    weights = np.tril(np.exp(q @ k.transpose(0, 2, 1) / 8))
    expected = weights / weights.sum(-1, keepdims=True) @ v
    np.testing.assert_allclose(launch("attention", "2,2", q.shape, q=q, k=k, v=v), expected, atol=1e-4)


def test_a_held_back_division_by_zero_still_faults():
    a = random(2, 3, 8)
    np.testing.assert_array_equal(launch("broadcast_add", "1", a.shape, a=a, b=a[:, :1]), a + a[:, :1])
    with pytest.raises(KernelFault) as caught:
        launch("broadcast_add", "1", a.shape, {"shape.y": "2,3,8", "strides.y": "24,0,1"}, a=a, b=a)
    assert caught.value.fault is Fault.DIVISION_BY_ZERO


@pytest.mark.parametrize(("name", "has_lanes_on_units"), [("register_matmul", True), ("byte_gemv", False)])
def test_lanes_follow_memory(name, has_lanes_on_units):
    prepared = kernels.prepare(graph(name), "x86-64-v4")
    body = pipeline.optimize(prepared.kernel, prepared.target, "fast").body
    first = next(s for s in walk(body) if isinstance(s, For) and s.schedule.lanes > 1)
    assert (first.space == "units") == has_lanes_on_units


@contextmanager
def units(b):
    with b.loop(2, space="cubes") as cube, b.loop(UNITS, space="units") as unit:
        yield cube * UNITS + unit


@cache
def moving_lines(size, target):
    """`y[to[unit]] = x[at[unit]]`, on lines, unless `at[unit]` is 1."""
    b, (x, y, at, to) = Builder(), (Buffer(U32, name) for name in ("x", "y", "at", "to"))
    with units(b) as unit, b.when(op("ne", Load(at, unit), const(U32, 1))):
        source, goal = (b.index(Load(lines, unit)) * size for lines in (at, to))
        b.add(Check(source + size - 1, index(x.length), "x"))
        line = [b.let(Load(x, source + lane)) for lane in range(size)]
        b.add(Check(goal + size - 1, index(y.length), "y"))
        for lane, value in enumerate(line):
            b.store(Load(y, goal + lane), value)
    kernel = Kernel("move", (x, y, at, to), b.finish())
    return kernel, kernels.load(kernel, target)


ROW = np.arange(2 * UNITS)
LINES = {
    "in a row": ROW,
    "all the same": ROW * 0 + 99,
    "up to the end": ROW + 36,
    "in pairs": ROW // 2,
    "one apart": np.where(ROW == 20, 99, ROW),
    "at the window's end": np.where(ROW % 16 == 15, ROW + 16 + ROW // 16 % 2, ROW),
    "backwards": ROW[::-1],
    "past the end": ROW + 37,
    "wrapping": ROW - 5,
}


@pytest.mark.parametrize("pattern", LINES)
@pytest.mark.parametrize(("size", "target"), [(1, "host"), (1, "x86-64-v2"), (3, "host"), (4, "host")])
def test_lines_at_places_that_only_the_run_knows(pattern, size, target):
    kernel, loaded = moving_lines(size, target)
    at = LINES[pattern].astype(np.uint32)
    x = np.arange(100 * size, dtype=np.uint32).reshape(100, size) + 7
    for to in (ROW + 3, ROW[::-1]):
        arguments = {"x": x, "y": np.zeros_like(x), "at": at, "to": to.astype(np.uint32)}
        if at.max() >= len(x):
            with pytest.raises(KernelFault):
                kernels.call(loaded, kernel, arguments)
            continue
        kernels.call(loaded, kernel, arguments)
        expected = np.zeros_like(x)
        expected[to[at != 1]] = x[at[at != 1]]
        np.testing.assert_array_equal(arguments["y"], expected)


def outcome(body, x, y):
    arguments = {"x": np.arange(4096, dtype=np.int32) % 19, "y": np.zeros(2 * UNITS, np.int32)}
    interpreter.run(Kernel("sum", (x, y), body), arguments)
    return arguments["y"].tolist()


@pytest.mark.parametrize("odd_turn", [None, 3, 50])
@pytest.mark.parametrize("oddity", ["place", "factor", "operation", "kept"])
def test_rolling_up_stops_at_a_turn_that_differs(odd_turn, oddity):
    b, x, y = Builder(), Buffer(I32, "x"), Buffer(I32, "y")
    with units(b) as unit:
        total, kept = b.cell(const(I32, 0)), const(I32, 0)
        for turn in range(128):
            odd = oddity if turn == odd_turn else None
            value = b.let(Load(x, unit + 3 * turn + (odd == "place")))
            kept = value if odd == "kept" else kept
            term = b.let(op("add" if odd == "operation" else "mul", value, const(I32, 9 - turn + (odd == "factor"))))
            b.store(total, op("xor", total, term))
        b.store(Load(y, unit), op("add", total, kept))
    body = b.finish()
    rolled = roll_repeats(body)
    assert len(list(walk(rolled))) < len(list(walk(body))) / 2
    assert outcome(rolled, x, y) == outcome(body, x, y)


@pytest.mark.parametrize(("ending", "turns"), [("sum", 20), ("sum and a lane", 5), ("difference", 5), ("count", 5)])
def test_lanes_share_a_total_only_if_nothing_else_tells_them_apart(ending, turns):
    b, x, y = Builder(), Buffer(I32, "x"), Buffer(I32, "y")
    totals = [b.cell(cast(index(lane), I32)) for lane in range(4)]
    with b.loop(5) as line:
        for lane, total in enumerate(totals):
            b.store(total, Load(x, line * 4 + lane), "add")
        if ending == "count":
            b.store(totals[0], const(I32, 1), "add")
    halves = op("add", *totals[:2]), op("add", *totals[2:])
    b.store(Load(y, ZERO), op("sub" if ending == "difference" else "add", *halves))
    if ending == "sum and a lane":
        b.store(Load(y, index(1)), totals[2])
    body = simplify(b.finish(), frozenset())
    rerolled = reroll_lines(body, fast=False)
    assert [s.count.constant for s in rerolled if isinstance(s, For)] == [turns]
    assert outcome(rerolled, x, y) == outcome(body, x, y)


def agrees_with_the_interpreter(b, *params, **scalars):
    """Runs the kernel both ways on the same arrays, and returns its optimized statements."""
    kernel, results = Kernel("agree", params, b.finish()), []
    for call in (interpreter.run, kernels.call_native):
        arguments = {"x": np.arange(4096, dtype=np.uint32) * 7 % 1013, "y": np.zeros(2 * UNITS, np.uint32)} | scalars
        call(kernel, arguments)
        results.append(arguments["y"].tolist())
    assert results[0] == results[1]
    return list(walk(pipeline.optimize(kernel, resolve("host"), "fast").body))


@pytest.mark.parametrize(
    ("step", "limit", "twist", "is_counted"),
    [(1, 40, "", True), (5, 41, "break", True), (5, 41, "skip", False), (2**31 + 9, 2**31 + 70, "", True)],
)
def test_a_while_loop_is_counted_if_its_counter_only_steps(step, limit, twist, is_counted):
    b, x, y, n = Builder(), Buffer(U32, "x"), Buffer(U32, "y"), Var(U32, "n")
    with units(b) as unit:
        k, total = b.cell(cast(unit, U32)), b.cell(const(U32, 0))
        with b.block() as body:
            b.add(If(op("not", op("lt", k, n)), (Jump("break"),)))
            value = b.let(Load(x, b.index(op("and", k, const(U32, 1023)))))
            if twist:
                skip = Store(k.buffer, ZERO, const(U32, 2), "add")
                b.add(If(op("lt", value, const(U32, 99)), (Jump("break") if twist == "break" else skip,)))
            b.store(total, value, "add")
            b.store(k, const(U32, step), "add")
        b.add(While(tuple(body)))
        b.store(Load(y, unit), op("xor", total, k))
    statements = agrees_with_the_interpreter(b, x, y, n, n=limit)
    assert any(isinstance(s, While) for s in statements) != is_counted


@pytest.mark.parametrize("stride", [48, 21, 2**31 + 5])
def test_quotients_of_positions_become_indices(stride):
    b, x, y, n = Builder(), Buffer(U32, "x"), Buffer(U32, "y"), Var(U32, "n")
    with units(b) as unit:
        position, sixteen = b.let(cast(unit + 16, U32)), const(U32, 16)
        line = op("div", op("add", op("mul", position, n), const(U32, 35)), const(U32, 4))
        swapped = op("add", op("mul", op("rem", position, sixteen), sixteen), op("div", position, sixteen))
        b.store(Load(y, unit), op("add", line, Load(x, b.index(swapped))))
    statements = agrees_with_the_interpreter(b, x, y, n, n=stride)
    assert not any(
        isinstance(s, Let) and isinstance(s.value, Op) and s.value.name in ("div", "rem") for s in statements
    )


@pytest.mark.parametrize("dtype", [U32, I32])
def test_only_checks_that_no_unit_can_fail_are_dropped(dtype):
    rng, dropped = np.random.default_rng(0), 0
    for _ in range(300):
        b, y = Builder(), Buffer(I32, "y")
        with units(b) as unit:
            at = b.let(cast(unit, dtype))
            for name in rng.choice(["add", "sub", "mul", "min", "and", "or", "xor", "div", "rem", "shr", "shl"], 3):
                at = b.let(op(str(name), at, const(dtype, int(rng.choice([1, 2, 3, 7, 30, 2**31 - 1, -2])))))
            b.add(Check(b.index(at), index(int(rng.choice([8, 31, 32, 63, 64, 65])))))
        body = b.finish()
        if not any(isinstance(s, Check) for s in walk(drop_tile_checks(body))):
            interpreter.run(Kernel("checked", (y,), body), {"y": np.zeros(1, np.int32)})  # it raises if one fails
            dropped += 1
    assert dropped > 40


@pytest.mark.parametrize("note", [0, 5])
def test_a_note_is_dropped_only_if_it_stays_empty(note):
    b, x, y = Builder(), Buffer(I32, "x"), Buffer(I32, "y")
    with units(b) as unit:
        cell = b.cell(const(U64, 0))
        with b.loop(2):
            b.store(Load(y, unit), cast(b.let(cell), I32))
            b.store(cell, const(U64, note))
    body = b.finish()
    dropped = drop_empty_notes(body)
    assert outcome(dropped, x, y) == outcome(body, x, y)
    assert any(isinstance(s, Let) and s.value == cell for s in walk(dropped)) == bool(note)
