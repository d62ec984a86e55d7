import pytest

from graphkiln_compiler.cubes import split_barriers
from graphkiln_compiler.ir import interpreter
from graphkiln_compiler.ir.rewrite import walk
from graphkiln_compiler.ir.statements import Check, Fault
from graphkiln_compiler.ir.verifier import verify
from tests.cubecl.random_units import outcome, random_kernel
from tests.cubecl.running import CASES
from tests.support import kernels


@pytest.mark.parametrize("seed", range(120))
def test_split_code_agrees_with_units_in_lockstep(seed):
    kernel, length = random_kernel(seed)
    split = split_barriers(kernel)
    verify(kernel)
    verify(split)
    expected = outcome(interpreter.run, kernel, length)
    assert outcome(interpreter.run, split, length) == expected
    if seed % 10 == 0:
        assert outcome(kernels.call_native, kernel, length) == expected


@pytest.mark.parametrize("name", ["tree_reduction", "prefix_sum", "tiled_matmul", "cmma_f16"])
def test_uniform_control_flow_needs_no_watch_for_divergence(name):
    split = split_barriers(kernels.prepare(CASES[name].graph).kernel)
    assert not any(isinstance(s, Check) and s.fault is Fault.DIVERGENT_BARRIER for s in walk(split.body))
