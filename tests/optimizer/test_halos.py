import numpy as np
import pytest

from graphkiln_compiler.native import Pool
from tests.optimizer.programs import Program, uniform

CHAINS = {
    "flat": ((2_000_003,), "t = np.exp(x)", "return t[:-2] + t[1:-1] * t[2:]"),
    "whole rows": ((4001, 503), "t = np.exp(x)", "return t[2:, :] - t[:-2, :]"),
    "along, then down": ((4001, 503), "t = np.exp(x[:, :-1] + x[:, 1:])", "return t[:-1, :] - t[1:, :]"),
    "three deep": (
        (4001, 503),
        "t = np.tanh(x)",
        "u = np.exp(t[2:, 1:] - t[:-2, :-1])",
        "return u[1:, :] * u[:-1, :] + t[1:-2, 1:]",
    ),
    "padded": (
        (4001, 503),
        "t = np.zeros((x.shape[0] + 2, x.shape[1] + 2))",
        "t[1:-1, 1:-1] = x",
        "return t[:-1, 1:] + t[1:, :-1]",
    ),
}


@pytest.mark.parametrize("case", CHAINS.values(), ids=CHAINS)
def test_a_chain_of_stencils_holds_a_block_of_rows(case):
    shape, *lines = case
    program, pool = Program("\n    ".join(["def f(x):", *lines]), x=uniform(*shape)), Pool(3)
    program.check(pool=pool, memory_limit=2 << 20)
    alone, together = (program.run({"pool": pool, "threads": n})["_docc_ret_0"] for n in (1, 3))
    assert np.array_equal(alone, together)
    for rows in (4, 5, 37):
        x = uniform(rows, *shape[1:])
        np.testing.assert_allclose(program.run(x=x)["_docc_ret_0"], program.function(x), atol=1e-12)


def test_a_chain_that_overwrites_its_source_sees_the_old_rows():
    source = "def f(x):\n    t = np.exp(x)\n    x[1:-1, :] = t[2:, :] - t[:-2, :]"
    Program(source, x=uniform(1001, 203)).check(pool=Pool(3))


def test_a_return_in_the_middle_of_a_chain_ends_the_kernel():
    source = """
        def f(x, o):
            t = np.zeros_like(x)
            t[1:, 1:] = np.exp(x[1:, :-1])
            for j in range(x.shape[1]):
                if t[2, j] > 1.0:
                    return
                t[1, j] = t[2, j] + 1.0
            o[1:, 1:] = t[1:, 1:] + t[:-1, :-1]
        """
    program = Program(source, x=uniform(900, 700), o=np.zeros((900, 700)))
    assert not program.run({"pool": Pool(3)})["o"].any()
