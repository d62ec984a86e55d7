"""Everyday functions, control flow, symbolic sizes and refusals."""

import json
import math
import operator

import numpy as np
import pytest

import graphkiln as gk
from graphkiln_compiler.ir.interpreter import KernelFault
from graphkiln_compiler.ir.printer import show
from tests.numpy_code.comparing import assert_equal, assert_like_numpy, record, run, sample
from tests.numpy_code.everyday import CASES
from tests.support.kernels import interpret, prepare

TABLE = np.arange(12.0).reshape(4, 3)
TABLES = [TABLE]


@pytest.mark.parametrize("name", CASES)
def test_everyday_functions(name):
    function, args = CASES[name]
    assert_like_numpy(function, *args, native=True)


def test_a_thousand_steps_are_one_loop():
    def step(_, u):
        u[1:-1] = u[1:-1] + 0.1 * (u[2:] - 2 * u[1:-1] + u[:-2])
        return u

    start = sample([9])
    want = start.copy()
    for turn in range(1000):
        step(turn, want)
    assert_equal(run(lambda u: gk.fori_loop(0, 1000, step, u), start, native=True), want)
    assert_equal(start, sample([9]))
    assert len(record(lambda u: gk.fori_loop(0, 1000, step, u), start).graph()["nodes"]) == 1
    with pytest.raises(gk.TraceError, match=r"gk\.fori_loop"):
        record(lambda u: [u.T for _ in range(5000)], start)


def test_a_loop_updates_its_state_with_no_copy():
    def step(i, state):
        y, old = state[0], state[0][0].copy()
        y[i] = y[i - 1] + state[1]
        return y, old

    def function(y):
        return gk.fori_loop(0, len(y), step, (y, 1.0))

    state = np.arange(9.0), 1.0
    got = run(function, state[0], native=True)
    for i in range(9):
        state = step(i, state)
    assert_equal(np.append(*got), np.append(*state))
    listing = show(prepare(json.dumps(record(function, state[0]).graph()).encode()).kernel)
    assert listing.count("in range(R)") == 3  # the state coming in, the turns, and the state going out


@pytest.mark.parametrize("native", [False, True])
def test_loops_and_branches(native):
    def running(i, y):
        y[i] += y[i - 1]
        return y

    def function(x, n):
        total = gk.fori_loop(0, len(x), lambda i, total: total + x[i] * i, 0)
        root = gk.while_loop(lambda r: abs(r * r - n) > 1e-12, lambda r: (r + n / r) / 2, 1.0)
        last, ys = gk.scan(lambda c, row: ({"sum": c["sum"] + row}, (c["sum"], row.max())), {"sum": 0.0}, x)
        back = gk.scan(lambda c, row: (c + row, c + row), np.zeros_like(x[0]), x, reverse=True)[1]
        signs = gk.scan(lambda _, row: (None, gk.cond(row[0] > 0, lambda r: r * 2, lambda r: 0, row)), None, x)[1]
        nested = gk.fori_loop(0, n, lambda i, t: gk.fori_loop(0, i, lambda j, t: t + j, t), 0)
        return total, root, last["sum"], *ys, back, signs, nested, gk.fori_loop(1, len(x), running, x)

    x = sample([4, 3], np.float32)
    sums = x.cumsum(0)
    wanted = np.float32(range(4)) @ x, 5**0.5, sums[-1], sums - x, x.max(1), x[::-1].cumsum(0)[::-1]
    for got, want in zip(
        run(function, x, np.array(5), native=native), (*wanted, (x[:, :1] > 0) * x * 2, 10, sums), strict=True
    ):
        assert_equal(got, want)


@pytest.mark.parametrize(
    "name",
    ["gini", "welch", "cross_entropy", "one_hot", "causal_attention", "rotary", "logistic_step", "sobel", "bollinger"],
)
def test_one_graph_serves_other_sizes(name):
    function, args = CASES[name]
    axis = int(name == "causal_attention")
    longer = [np.concatenate([x, x[:, :2] if axis else x[:2]], axis) if len(x) != 3 else x for x in args]
    assert record(function, *args).graph() == record(function, *longer).graph()


def test_a_square_mask_has_one_symbol():
    graph = record(lambda x, mask: np.where(mask, x @ x.T, 0) / np.sqrt(len(x)), sample([5, 3]), np.tri(5) > 0).graph()
    assert [x["shape"] for x in graph["inputs"].values()] == [["R", 3], ["R", "R"]]
    x, mask = sample([7, 3]), np.tri(7) > 0
    assert_equal(interpret(json.dumps(graph).encode(), {"x": x, "mask": mask})["out"], mask * (x @ x.T) / 7**0.5)


def test_a_size_that_python_has_used_holds_the_graph_to_it():
    assert record(lambda x: x * sum(range(len(x))), sample([5])).graph()["inputs"]["x"]["shape"] == [5]
    assert record(lambda x: x + 1 if len(x) > 3 else x, sample([5])).graph()["require"] == [["le", 0, ["add", "R", -4]]]
    assert run(lambda x: (x + 1, len(x), x.shape), sample([5]))[1:] == (5, (5,))


def test_a_size_that_is_kept_is_a_number_in_later_calls():
    kept = []
    run(lambda x: kept.append(len(x)) or -x, sample([5]))
    assert_like_numpy(lambda x: (x[: kept[0] - 1] * kept[0], x / (kept[0] + len(x))), sample([7]))


def test_code_that_needs_plain_values_gets_them():
    def function(x):
        assert isinstance(len(x), int)
        return x @ np.linalg.inv(np.ones((3, 3)) + np.eye(3))

    assert_like_numpy(function, sample([2, 3]))


@pytest.mark.parametrize(
    ("function", "advice", "mended"),
    [
        (lambda x, i: TABLES[0][i], "np.asarray(array, like=tensor)", lambda x, i: np.asarray(TABLES[0], like=i)[i]),
        (lambda x, i: x[: i[0]].max(), "x[np.arange(len(x)) < end]", lambda x, i: x[np.arange(len(x)) < i[0]].max()),
        (lambda x, i: float(x[0]) * np.linalg.pinv(x), "no np.linalg.pinv", None),
        (lambda x, i: x[i[0] : i[0] + 2], "x[start + np.arange(length)]", lambda x, i: x[i[0] + np.arange(2)]),
        (lambda x, i: np.bincount(i), "minlength=n", lambda x, i: np.bincount(i, minlength=3)),
        (lambda x, i: x[x > 0], "gk.where(mask, a, b)", lambda x, i: np.where(x > 0, x, 0)),
        (lambda x, i: np.where(x > 0), "gk.where(mask, a, b)", None),
        (lambda x, i: np.unique(i), "np.sort(x)", lambda x, i: np.sort(i)),
        (lambda x, i: x if x[0] else -x, "gk.cond", None),
        (lambda x, i: math.floor(x), "Use NumPy's functions", lambda x, i: np.floor(x)),
        (lambda x, i: np.linalg.svd(x), "no np.linalg.svd", None),
        (lambda x, i: np.spacing(x), "no ufunc spacing", None),
        (lambda x, i: x[x > 0] + x[x < 0], "one mask", None),
        (lambda x, i: gk.fori_loop(0, 3, lambda _, y: y * 0.5, i), "one shape and dtype", None),
        (lambda x, i: gk.fori_loop(0, 3, lambda _, y: gk.store(x, y), x), "in as its state", None),
        (lambda x, i: gk.store((x.reshape(2, 2).T + 1).ravel(), 0), "Reshape a .copy()", None),
    ],
)
def test_a_refusal_names_the_line_and_advice_that_works(function, advice, mended):
    args = sample([4]), np.array([2, 0, 1])
    with pytest.raises(gk.TraceError) as caught:
        record(function, *args)
    assert str(caught.value).startswith(f"{__file__}:{function.__code__.co_firstlineno}: ")
    assert advice in str(caught.value)
    if mended:
        assert_like_numpy(mended, *args)


@pytest.mark.parametrize(
    "function",
    [
        lambda i: i[i * 2],
        lambda i: np.bincount(i, minlength=2),
        lambda i: i ** (i - 1),
        lambda i: i[i > 5].max(),
        lambda i: i[i > 0][2],
        lambda i: int((-i).astype(np.uint64)[0]),
        lambda i: i[i > 0][-3],
        lambda i: np.put(i, (i + 1)[i > 0].max(), 0),
        lambda i: operator.setitem(i, (i + 1)[i > 0], 0),
        lambda i: np.polyfit(i * 0 + 1, i, 1),
        lambda i: np.quantile(i, i[0]),
    ],
)
def test_a_run_fails_on_data_that_has_no_answer(function):
    with pytest.raises(KernelFault):
        run(function, np.array([2, 0, 1]), native=True)
