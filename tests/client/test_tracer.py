import collections
import copy
import math
import operator
import random
import threading

import numpy as np
import pytest

import graphkiln as gk
from tests.client.tracing import assert_like_numpy, assert_same, normal, ops, record, run

EXPRESSIONS = [
    "x + y, x - y, x * y, x / y, -x, +x, abs(x)",
    "x + 2, 2 + x, x - 2, 2 - x, x * 2, 2 * x, x / 4, 4 / x, x + math.inf, x * math.nan",
    "x**0, x**1, x**2, x**3, x**7, x**-2, x**0.5, x**-0.5, np.square(x), np.reciprocal(x)",
    "np.exp(x), np.log(x), np.log2(x), np.log10(x), np.sqrt(x), np.tanh(x)",
    "x < y, x <= y, x > 0, x >= 0, x == y, x != y, 0 < x, x != math.nan, np.isnan(x), np.isinf(x), np.isfinite(x)",
    "(x > 0) & (y > 0), (x > 0) | (y > 0), (x > 0) ^ (y > 0), ~(x > 0), (x > 0) + (y > 0), (x > 0) * y",
    "np.logical_and(x, y), np.logical_not(x), x.astype(bool), np.where(x > 0, y > 0, False)",
    "np.maximum(x, 0), np.minimum(x, y), np.clip(x, -1, 1), x.clip(max=y), np.where(x > y, x, -math.inf)",
    "x.sum(), x.sum(-1), x.mean(-1, keepdims=True), np.max(x, axis=-1), x.min(), np.var(y, -1), y.std(ddof=1)",
    "x - x.max(-1)[..., None], np.expand_dims(y.sum(-1), -1) * x, y.reshape(-1, y.shape[-1]) / len(y)",
    "np.zeros_like(x), np.ones_like(x) + y, np.full_like(x, 3), x.astype(np.float16), x.squeeze(), x.copy(), x, y, y",
]


@pytest.mark.parametrize("shape", [(6,), (1, 6), (3, 6), (2, 3, 6)], ids=str)
@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_expressions_mean_what_they_do_in_numpy(expression, shape):
    x, y = normal(*shape), normal(*shape, seed=1)
    x.flat[:4] = np.nan, 0, np.inf, y.flat[3]
    assert_like_numpy(eval(f"lambda x, y: ({expression})", {"np": np, "math": math}), x, y)


def test_the_formats_own_functions():
    x, g, b = normal(2, 3, 4), normal(4), normal(4, seed=1)
    centred, e = x - x.mean(-1, keepdims=True), np.exp(x)
    standard = centred / np.sqrt(x.var(-1, keepdims=True) + 0.01)
    for function, want in [
        (lambda x, g, b: gk.rms_norm(x, g, 0.5), x / np.sqrt((x * x).mean(-1, keepdims=True) + 0.5) * g),
        (lambda x, g, b: gk.layer_norm(x, g, b, eps=0.01), standard * g + b),
        (lambda x, g, b: gk.layer_norm(x, beta=b, eps=0.01), standard + b),
        (lambda x, g, b: gk.softmax(x), e / e.sum(-1, keepdims=True)),
        (lambda x, g, b: gk.softmax(x.reshape(6, 4), 0), (e / e.sum((0, 1))).reshape(6, 4)),
        (lambda x, g, b: gk.modulate(x, g, b), x * (1 + g) + b),
        (lambda x, g, b: gk.fma(x, 2, b), x * 2 + b),
        (lambda x, g, b: gk.clamp(x, high=0.5), np.minimum(x, 0.5)),
    ]:
        assert_same(run(function, x, g, b), want)


@pytest.mark.parametrize("left", [(4,), (1, 4), (4, 4), (2, 3, 4)], ids=str)
@pytest.mark.parametrize("right", [(4,), (4, 1), (4, 5)], ids=str)
def test_matrix_products(left, right):
    assert_like_numpy(lambda a, b: (a @ b, np.dot(a, b) + 1), normal(*left), normal(*right, seed=1))


def test_dtypes_are_promoted_as_in_numpy():
    def mixed(half, single, mask):
        return half + single, half * 2, half * mask, np.where(mask, half, 0), half @ single.T, half * np.float32(2)

    assert_like_numpy(mixed, normal(3, 4, dtype=np.float16), normal(3, 4), normal(3, 4) > 0, tolerance=1e-3)
    assert_like_numpy(lambda x: x + x, normal(3, 4, dtype=gk.bfloat16))


@pytest.mark.parametrize("dtype", [np.float16, gk.bfloat16])
def test_a_comparison_sees_16_bit_values_as_they_would_be_stored(dtype):
    def compare(x):
        return x == 0.1, x >= 0.2, x > 0.3, x != 0.3, np.maximum(x, x * 0 + 0.25) * 3 == x * 3, np.isinf(x * 4)

    assert_like_numpy(compare, np.array([0.1, 0.2, 0.3, 30000], dtype))


def updates(x, y, row):
    alias, flipped, before = x, x.T, x.copy()
    x += y
    x *= row
    flipped -= y.T
    np.exp(row, out=y)
    row[:] = 7
    return alias + 1, flipped * 2, before, x


def swap(x, y, row):
    old = x.copy()
    x[...] = y
    y[...] = old


def write_only(x, y, row):
    np.multiply(x.T, row, out=y)


def read_then_overwrite(x, y, row):
    before = y * 2
    y[...] = x * 3
    return before


def copies(x, y, row):
    flat, shallow, deep, same = x.T[None].reshape(-1), copy.copy(x.T), copy.deepcopy(x), x.T.T.reshape(-1)
    x += y
    shallow *= 2
    return flat * 1, shallow, deep, same * 1


def scalars(x, y, row):
    total = first = x.sum()
    total += row
    boxed, chosen, zeros = first[None], np.where(first > 0, first, 1), np.zeros_like(first)
    aliases = [boxed, chosen, zeros, chosen[()], +chosen, first]
    for value in aliases:
        value += 1
    return total, *[value * 1 for value in aliases]


@pytest.mark.parametrize("function", [updates, swap, write_only, read_then_overwrite, copies, scalars])
def test_updates_reach_views_and_the_callers_arrays(function):
    assert_like_numpy(function, normal(4, 4), normal(4, 4, seed=1), normal(4))


def test_a_scalar_argument_is_rebound_and_a_0d_array_is_updated():
    def decay(rate, steps):
        rate *= 0.5
        steps += 1
        return rate

    assert_like_numpy(decay, np.float32(3), np.array(2, np.float32))


def test_an_updated_argument_is_returned_as_itself_even_if_strided():
    whole = np.ones((4, 6), np.float32)
    part = whole[:, ::2]
    assert run(lambda x: gk.store(x, x + 1), part) is part
    assert whole.tolist() == [[2, 1] * 3] * 4


def test_an_array_passed_twice_is_one_array():
    def bump(a, b):
        a += 1
        return b * 2

    x = np.ones((2, 3), np.float32)
    assert run(bump, x, x).tolist() == [[4] * 3] * 2
    with pytest.raises(gk.TraceError, match="shares memory with b"):
        run(bump, x, x[:])
    with pytest.raises(gk.TraceError, match="shares memory with an array that the function uses"):
        run(lambda a: gk.store(a, a + x[0]), x)


def random_program(seed):
    """Steps that NumPy refuses are left out; the tracer may refuse more, but may never differ."""
    choose = random.Random(seed)
    sizes = [choose.choice([1, 2, 3]) for _ in range(3)]
    shapes = [[choose.choice([1, size, size]) for size in sizes[choose.randrange(4) :]] for _ in range(3)]
    steps = ["a + b", "a * b", "a @ b", "a.T", "a[None]", "a[..., None]", "a.sum(-1)", "a.max(0)", "a.mean()"]
    steps += ["a.sum(-1, keepdims=True)", "np.where(a > 0, b, 1)", "np.add(a, b, out=a)", "a.reshape(-1)"]
    steps += ["(np.copyto(a, b), a)[1]", "np.squeeze(a)", "operator.iadd(a, b)"]
    arrays = [normal(*shape, seed=index) for index, shape in enumerate(shapes)]
    values, program = [array.copy() for array in arrays], []
    for _ in range(6):
        step = choose.choice(steps), choose.randrange(len(values)), choose.randrange(len(values))
        try:
            values.append(eval(step[0], {"np": np, "operator": operator, "a": values[step[1]], "b": values[step[2]]}))
            program.append(step)
        except (ValueError, TypeError):
            continue

    def function(*values):
        values = list(values)
        for text, a, b in program:
            values.append(eval(text, {"np": np, "operator": operator, "a": values[a], "b": values[b]}))
        return tuple(value * 1 for value in values)

    return function, arrays


def test_random_programs_match_numpy_or_are_refused():
    traced = 0
    for seed in range(60):
        function, arrays = random_program(seed)
        try:
            assert_like_numpy(function, *arrays, tolerance=1e-4)
            traced += 1
        except gk.TraceError:
            continue
    assert traced > 55


def test_one_graph_serves_any_rows():
    def block(x, gamma, w):
        x += gk.silu(gk.rms_norm(x, gamma) @ w) / x.shape[-1]
        return x.sum(-1, keepdims=True)

    shapes = [(5, 8), (1, 8), (8, 8)]
    graphs = [record(block, normal(*shape), normal(8), normal(8, 8)).graph() for shape in shapes]
    assert graphs == [graphs[0]] * 3


def test_attention_has_a_symbol_for_queries_and_one_for_keys():
    graph = record(lambda q, k, v: gk.softmax(q @ k.T) @ v, normal(4, 4), normal(4, 4), normal(4, 4)).graph()
    sizes = {name: tuple(x["shape"]) for name, x in graph["inputs"].items()}
    assert sizes == {"q": ("R", 4), "k": ("R1", 4), "v": ("R1", 4)}


def test_dead_values_and_unused_arguments_leave_no_node():
    def wasteful(x, unused):
        gk.softmax(x @ unused)
        return gk.exp(x)

    assert ops(wasteful, normal(2, 3), normal(3, 3)) == ["exp"]
    assert list(record(wasteful, normal(2, 3), normal(3, 3)).inputs) == ["x"]


def test_long_chains_and_shared_values():
    def chain(x):
        for _ in range(5000):
            x = x + x
        return x

    assert len(ops(chain, normal(2, 3))) == 5000


def test_containers_in_and_out():
    Pair = collections.namedtuple("Pair", "low high")
    x, n1 = normal(2, 3), normal(3)
    got = run(lambda out, n1, k: {"pair": Pair(out["x"][0] - n1, [n1 * k]), "k": k}, {"x": [x]}, n1, k=3)
    assert_same(got["pair"].low, x - n1)
    assert_same(got["pair"].high[0], n1 * 3)
    assert got["k"] == 3


def test_a_captured_array_is_read_when_it_is_used():
    def twice(x):
        scale = np.float32([1, 1, 1])
        first = scale * x + x * scale
        scale += 1
        return first, scale * x

    assert_like_numpy(twice, normal(2, 3))
    assert len(record(twice, normal(2, 3)).inputs) == 3


@pytest.mark.parametrize(
    ("function", "advice"),
    [
        (lambda x: x if x > 0 else -x, "gk.where(x > 0, a, b)"),
        (lambda x: max(x, 0), "np.maximum"),
        (lambda x: math.sqrt(x), "np.sqrt"),
        (lambda x: np.random.permutation(x), "return it"),
        (lambda x: x[x > 0], "gk.where(mask"),
        (lambda x: np.fft.fft(x), "no np.fft.fft"),
        (lambda x: np.add(x, x, where=x > 0), "gk.where"),
        (lambda x: x.astype(np.float16, order="F"), "np.astype takes only"),
        (lambda x: x.tobytes(), "no `.tobytes`"),
        (lambda x: x > 0 & x, "parentheses"),
        (lambda x: x + np.ones(4, complex), "complex128"),
        (lambda x: x + normal(5), "(2, 3, 4) and (5,) don't broadcast"),
        (lambda x: x @ x, "inner sizes"),
        (lambda x: gk.rms_norm(x, eps=0), "above 0"),
        (lambda x: gk.clamp(x, x), "Python number"),
        (lambda x: np.add(x, 1, out=normal(2, 3, 4)), "Pass the array in"),
        (lambda x: gk.store(x.sum(), 1), "Pass a 0-d array"),
        (lambda x: x, "computes nothing"),
    ],
)
def test_what_cannot_be_traced_says_what_to_write(function, advice):
    with pytest.raises(gk.TraceError) as caught:
        record(function, normal(2, 3, 4))
    assert advice in str(caught.value)


def test_changing_a_container_is_refused_rather_than_lost():
    with pytest.raises(gk.TraceError, match="changed a list or dict"):
        record(lambda p: p.update(w=p["w"] + 1), {"w": normal(3)})


def test_an_exception_changes_nothing_and_closes_the_trace():
    x, escaped = np.ones(3, np.float32), []

    def failing(x):
        x += 1
        escaped.append(x)
        raise KeyError

    with pytest.raises(KeyError):
        run(failing, x)
    assert x.tolist() == [1, 1, 1]
    for use in (lambda: escaped[0] + 1, lambda: run(lambda y: y + escaped[0], x), lambda: run(lambda y: escaped, x)):
        with pytest.raises(gk.TraceError, match="another call"):
            use()
    assert run(lambda y: y * 3, x).tolist() == [3, 3, 3]


def test_threads_trace_side_by_side():
    in_step, found = threading.Barrier(2), {}

    def trace(op):
        def function(x):
            for _ in range(3):
                in_step.wait(10)
                x = op(x)
            return x

        found[op] = ops(function, normal(2, 2))

    threads = [threading.Thread(target=trace, args=(op,)) for op in (gk.exp, gk.tanh)]
    for step in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            step(thread)
    assert found == {gk.exp: ["exp"] * 3, gk.tanh: ["tanh"] * 3}


def test_logarithms_are_exact_on_powers_of_their_base():
    twos, tens = np.arange(-149, 128), np.arange(-37, 39)
    np.testing.assert_array_equal(run(lambda x: np.log2(x), (2.0**twos).astype(np.float32)), twos)
    np.testing.assert_array_equal(run(lambda x: np.log10(x), (10.0**tens).astype(np.float32)), tens)


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
@pytest.mark.parametrize("expression", ["m * m", "x * m", "held * x", "(m + 1) * x", "m**2", "m - m.mean(1)"])
def test_what_differs_on_a_matrix_is_refused(expression):
    m = np.matrix(normal(3, 3))
    arguments = (normal(3, 3), m if "held" not in expression else None)
    with pytest.raises(gk.TraceError, match=r"np\.matrix.*np\.asarray"):
        run(eval(f"lambda x, m: {expression}", {"held": m}), *arguments)


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_subclasses_are_taken_as_far_as_they_compute_like_arrays(tmp_path):
    class Modular(np.ndarray):
        def __add__(self, other):
            return super().__add__(other) % 1

    x, mapped = normal(3, 3), np.memmap(tmp_path / "weights", np.float32, "w+", shape=(3, 3))
    mapped[:] = x
    np.testing.assert_allclose(run(lambda m: 2 * (m @ m) + m, np.matrix(x)), 2 * (x @ x) + x, atol=1e-5)
    np.testing.assert_array_equal(run(lambda a: a * a, mapped), x * x)
    with pytest.raises(gk.TraceError, match="a is a Modular"):
        run(lambda a: a + a, x.view(Modular))


def test_data_that_numpy_refuses_is_named_as_the_cause(client):
    with pytest.raises(gk.ServerError, match="such as a singular matrix") as refusal:
        client.jit(lambda a: np.linalg.inv(a))(np.ones((2, 2)))
    assert refusal.value.code == "out-of-bounds"
