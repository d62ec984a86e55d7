import numpy as np
import pytest

from graphkiln_compiler.ir.statements import MatMul
from graphkiln_compiler.native import Pool
from tests.optimizer.programs import Program, uniform

ROWS = 30_011  # at 40 columns, a full-size temporary would be over 9 MiB
TALL = {
    "before": "return np.tanh(x) @ w",
    "a norm before": "return (x / np.sum(x, axis=1, keepdims=True)) @ w + b",
    "between": "return np.tanh(x @ w - b) @ v",
    "summed over rows": "t = np.tanh(x)\n    u = x * x\n    out[:] = t.T @ u",
    "summed, with an epilogue": "t = np.tanh(x)\n    out[:] = t.T @ t\n    out[:] = np.sqrt(out)",
    "summed after a product": "h = np.tanh(x @ w - b) @ v\n    out[:] = h.T @ x",
    "added to": "c = x - np.mean(x, axis=0)\n    out[:] = c.T @ c + 2.0 * out",
}


@pytest.mark.parametrize("body", TALL.values(), ids=TALL)
def test_temporaries_around_a_product_hold_a_block_of_rows(body):
    arrays = {"x": uniform(ROWS, 40), "w": uniform(40, 50) / 40, "b": uniform(50), "out": uniform(40, 40)}
    program = Program(f"def f(x, w, b, out, v):\n    {body}", **arrays, v=uniform(50, 40))
    pool = Pool(3)
    program.check(pool=pool, memory_limit=4 << 20)
    alone, together = (program.run({"pool": pool, "threads": n}) for n in (1, 3))
    assert all(np.array_equal(alone[name], together[name]) for name in alone)


def test_a_large_right_hand_matrix_gets_large_blocks():
    program = Program("def f(x, w):\n    return np.tanh(x) @ w", x=uniform(3100, 420), w=uniform(420, 330))
    program.check(pool=Pool(2), memory_limit=5 << 20)


def test_rows_that_a_later_row_needs_are_kept():
    source = "def f(x, w):\n    t = np.tanh(x)\n    return t @ w + t[0, 0]"
    Program(source, x=uniform(3000, 7), w=uniform(7, 20)).check()


@pytest.mark.parametrize(
    ("product", "symmetric"), [("x @ x.T", True), ("x[:, 1:] @ x[:, :-1].T", False), ("x @ x.T + 2.0 * out", False)]
)
def test_only_a_matrix_times_its_own_transpose_is_symmetric(product, symmetric):
    out = np.triu(uniform(300, 300))
    program = Program(f"def f(x, out):\n    out[:] = {product}", x=uniform(300, 90), out=out)
    program.check()
    assert [s.symmetric for s in program.all(MatMul)] == [symmetric]
