"""The conformance cases on a GPU's schedule. All of them run with GRAPHKILN_ALL_CASES=1."""

import pytest

from graphkiln_compiler.errors import GraphError
from graphkiln_compiler.ir.expressions import const
from graphkiln_compiler.ir.index import ZERO, index
from graphkiln_compiler.ir.statements import Alias, Kernel, Store
from graphkiln_compiler.ir.types import F32, I64, Buffer, Var
from tests.gpu.graphs import CASES, REFUSED, SUPPORTED
from tests.gpu.running import ALL_CASES, assemble, build, load_kernel, run_as_cubes, run_graph

_SAMPLE = """
trace/block_attention trace/block_adaln trace/broadcast_outer trace/cols_1000 trace/dtype_bf16_block trace/nan_rows
trace/inplace_cross_element trace/symbolic_rows_and_cols sdfg/atax sdfg/batched-matmul sdfg/covariance sdfg/dot
sdfg/histogram sdfg/jacobi-2d sdfg/nbody sdfg/spmv-csr cubecl/atomics cubecl/constant_array cubecl/fresh_shared
cubecl/geometry cubecl/plane_scans cubecl/plane_shuffles cubecl/plane_votes cubecl/tiled_matmul
"""
NAMES = list(SUPPORTED) if ALL_CASES else _SAMPLE.split()
STRICT = [name for name in NAMES if name.startswith("trace/")] if ALL_CASES else ["trace/block_attention"]


@pytest.mark.parametrize("name", [name for name in NAMES if not name.startswith("cubecl/")])
def test_the_schedule_is_right_on_the_cpu_path_for_cubes(name):
    case = CASES[name]
    case.check(run_as_cubes(case.graph, case.inputs, case.shapes))


@pytest.mark.parametrize(("name", "math"), [(name, "fast") for name in NAMES] + [(name, "strict") for name in STRICT])
def test_the_ptx_assembles_and_the_plan_gives_the_answer(name, math):
    case, target = CASES[name], "cuda-sm80" if len(name) % 2 else None
    assemble(build(case.graph, target=target, math=math)[1])
    case.check(run_graph(case.graph, case.inputs, case.shapes, case.about.get("query"), target=target, math=math))


@pytest.mark.parametrize(("name", "words"), REFUSED.items() if ALL_CASES else list(REFUSED.items())[1::4])
def test_a_refusal_names_the_obstacle(name, words):
    with pytest.raises(GraphError) as refusal:
        build(CASES[name].graph)
    assert refusal.value.code == "unsupported" and words in str(refusal.value)


def test_a_pointer_that_only_the_run_can_resolve_is_refused():
    which, x, y, pointer = Var(I64, "which"), Buffer(F32, "x"), Buffer(F32, "y"), Buffer(F32)
    body = (Alias(pointer, index(which), (x, y)), Store(pointer, ZERO, const(F32, 1)))
    with pytest.raises(GraphError, match="only the run can resolve"):
        load_kernel(Kernel("chosen", (which, x, y), body))
