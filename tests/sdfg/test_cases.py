"""The conformance cases, on the interpreter and as native code."""

import pytest

from graphkiln_compiler.errors import GraphError
from graphkiln_compiler.ir.verifier import verify
from tests.support.cases import cases
from tests.support.kernels import bind, interpret, prepare, run_native


@pytest.mark.parametrize("case", cases("sdfg"), ids=repr)
def test_interpreted(case):
    prepared = prepare(case.graph)
    verify(prepared.kernel)
    arguments = bind(prepared.signature, case.inputs, case.shapes)
    assert {name: arguments[name] for name in case.about["symbols"]} == case.about["symbols"]
    case.check(interpret(case.graph, case.inputs, case.shapes))


@pytest.mark.parametrize("case", cases("sdfg"), ids=repr)
def test_native(case):
    case.check(run_native(case.graph, case.inputs, case.shapes))


@pytest.mark.parametrize("case", cases("sdfg-invalid"), ids=repr)
def test_refused(case):
    with pytest.raises(GraphError) as caught:
        prepare(case.graph)
    case.check_refusal(" ".join(problem.message for problem in caught.value.problems))
    assert all(problem.pointer for problem in caught.value.problems)
