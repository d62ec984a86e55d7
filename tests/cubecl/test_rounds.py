"""Units that wait at different places. The runtime's own tests do the same from `#[cube]` functions."""

from dataclasses import replace

import pytest

from graphkiln_compiler.frontends.cubecl.rounds import Await, in_rounds
from graphkiln_compiler.ir import interpreter
from graphkiln_compiler.ir.index import ONE
from graphkiln_compiler.ir.rewrite import perfect_nest, with_body
from graphkiln_compiler.ir.statements import Alloc, Fault
from graphkiln_compiler.ir.types import I64, Buffer
from graphkiln_compiler.ir.verifier import verify
from tests.cubecl.random_units import outcome, random_kernel
from tests.support import kernels


def after_waiting(kernel, wait):
    """The same kernel in rounds, whose units start with a wait on a counter that stays 0."""
    (cubes,), counters = kernel.body, Buffer(I64)
    per_cube = [*cubes.body[:-1], Alloc(counters, ONE)]
    nest = [loop for loop in perfect_nest(cubes.body[-1]) if loop.space == "units"]
    body = in_rounds((wait, *nest[-1].body), counters, per_cube)
    for loop in reversed(nest):
        body = (with_body(loop, body),)
    return replace(kernel, body=(with_body(cubes, (*per_cube, *body)),))


@pytest.mark.parametrize("seed", range(40))
def test_rounds_change_no_result(seed):
    candidates = (random_kernel(1000 * seed + attempt) for attempt in range(1000))
    kernel, length, expected = next(
        (*made, values) for made in candidates if isinstance(values := outcome(interpreter.run, *made), list)
    )
    changed = after_waiting(kernel, Await())
    verify(changed)
    assert outcome(interpreter.run, changed, length) == expected
    if seed % 10 == 0:
        assert outcome(kernels.call_native, changed, length) == expected


@pytest.mark.parametrize("run", [interpreter.run, kernels.call_native])
def test_a_wait_that_nothing_can_end_is_a_fault(run):
    kernel, length = random_kernel(1)
    assert outcome(run, after_waiting(kernel, Await(goal=ONE)), length) is Fault.DIVERGENT_BARRIER
