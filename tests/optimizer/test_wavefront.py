import numpy as np
import pytest

from graphkiln_compiler.native import Pool
from tests.optimizer.programs import Program, uniform

STEPS = {
    "flat": (
        (40_003,),
        "b[1:-1] = (a[:-2] + a[1:-1] + a[2:]) / 3.0",
        "a[1:-1] = (b[:-2] + b[1:-1] + b[2:]) / 3.0",
    ),
    "two rows away": (
        (211, 67),
        "b[2:-2, 1:] = (a[:-4, 1:] + a[4:, :-1]) * 0.5",
        "a[1:-1, :] = (b[:-2, :] + b[2:, :]) * 0.5",
    ),
    "with a boundary": (
        (211, 67),
        "b[0, :] = t",
        "b[1:, :] -= 0.5 * (a[1:, :] - a[:-1, :])",
        "a[:-1, :-1] -= 0.7 * (b[1:, :-1] - b[:-1, 1:])",
    ),
    "in three dimensions": (
        (61, 13, 35),
        "b[1:-1, 1:, 1:] = (a[:-2, 1:, 1:] + a[2:, :-1, 1:] + a[1:-1, 1:, :-1]) / 3.0",
        "a[1:-1, :, :] = (b[:-2, :, :] + b[2:, :, :]) * 0.5",
    ),
}


@pytest.mark.parametrize("case", STEPS.values(), ids=STEPS)
def test_time_steps_share_one_pass_over_the_rows(case):
    shape, *steps = case
    source = "\n        ".join(["def f(a, b, n):\n    for t in range(n):", *steps])
    program, pool = Program(source, a=uniform(*shape), b=uniform(*shape) ** 2, n=37), Pool(5)
    assert len(program.threaded) == 1
    program.check(pool=pool)
    alone, *shared = (program.run({"pool": pool, "threads": n}) for n in (1, 2, 3, 5))
    assert all(np.array_equal(alone[name], results[name]) for results in shared for name in "ab")


@pytest.mark.parametrize(("rows", "n"), [(3, 5), (4, 1), (9, 40), (50, 0)])
def test_fewer_rows_than_steps(rows, n):
    source = "\n        ".join(["def f(a, b, n):\n    for t in range(n):", *STEPS["with a boundary"][1:]])
    Program(source, a=uniform(rows, 9001), b=uniform(rows, 9001) ** 2, n=n).check(pool=Pool(3))


def test_a_step_that_needs_a_far_row_is_left_alone():
    source = """
        def f(a, b, n):
            for t in range(n):
                b[1:, :] = (a[1:, :] + a[:-1, :]) * 0.5
                a[:, :] = (b[::-1, :] + a) * 0.5
        """
    program = Program(source, a=uniform(211, 67), b=uniform(211, 67), n=9)
    assert len(program.threaded) == 2
    program.check(pool=Pool(3))
