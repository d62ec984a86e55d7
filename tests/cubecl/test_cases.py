import random

import pytest

from graphkiln_compiler.ir.interpreter import KernelFault
from graphkiln_compiler.ir.statements import Fault
from tests.cubecl.running import CASES, STAGES, run
from tests.support.cases import assert_close


@pytest.mark.parametrize("stage", STAGES)
@pytest.mark.parametrize("case", CASES.values(), ids=repr)
def test_case(case, stage):
    case.check(run(stage, case.graph, case.inputs, case.about["query"]))


def outcome(stage, case, inputs):
    try:
        return run(stage, case.graph, inputs, case.about["query"])
    except KernelFault as error:
        return error.fault


# Without its whole array, until_sorted never ends.
@pytest.mark.parametrize("case", [case for case in CASES.values() if case.name != "until_sorted"], ids=repr)
def test_native_code_agrees_with_the_interpreter_when_an_array_is_too_short(case):
    inputs = case.inputs
    name = random.Random(case.name).choice(sorted(name for name, array in inputs.items() if array.ndim))
    inputs[name] = inputs[name][: len(inputs[name]) * 2 // 3]
    expected, got = outcome("split", case, inputs), outcome("native", case, inputs)
    if isinstance(expected, Fault):
        assert got is expected
    else:
        for key, array in expected.items():
            assert_close(key, got[key], array, case.about["rtol"], case.about["atol"])
