import pytest

from tests.cubecl.running import CASES, STAGES, run


@pytest.mark.parametrize("stage", STAGES)
@pytest.mark.parametrize("case", CASES.values(), ids=repr)
def test_case(case, stage):
    case.check(run(stage, case.graph, case.inputs, case.about["query"]))
