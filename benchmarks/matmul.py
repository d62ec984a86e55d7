"""Times compiled matrix products against NumPy's OpenBLAS: python benchmarks/matmul.py [--target NAME] [CASE...]

A case is MxNxK, then `:f32` or `:f64`, then perhaps `:NT`, `:TN` or `:TT` for transposed operands. Sizes are given at
run time, so one kernel serves each type and layout. The two sides take turns, to share a noisy machine's moods.
"""

import argparse
import json
import os
import statistics
import time
from collections.abc import Callable
from functools import cache
from typing import Any

for setting in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
    os.environ.pop(setting, None)  # OpenBLAS reads them as NumPy loads

import numpy as np  # noqa: E402

from graphkiln_compiler import pipeline  # noqa: E402
from graphkiln_compiler.native import LoadedKernel  # noqa: E402
from graphkiln_compiler.options import Limits, Options  # noqa: E402

CASES = """
256x256x256:f32 512x512x512:f32 1024x1024x1024:f32 2048x2048x2048:f32
256x256x256:f64 512x512x512:f64 1024x1024x1024:f64 2048x2048x2048:f64
511x513x257:f32 900x1000x1100:f64 256x3072x768:f32 256x768x3072:f32 1024x1200x784:f32 1024x100x600:f32
96x2560x64:f32 96x64x2560:f32 2048x2048x32:f32 8x2048x2048:f32 2048x8x2048:f32 1x4096x4096:f32 4096x1x4096:f32
1000x1000x1000:f32:NT 1000x1000x1000:f32:TN 1000x1000x1000:f32:TT 32x2048x2048:f32:NT 800x800x2400:f64:TN
"""
TURN_SECONDS = 0.1
SETTLE_SECONDS = 0.15  # OpenBLAS's threads spin for about 0.1 s after a call


def graph(dtype: str, layout: str) -> bytes:
    """An SDFG of one GEMM node, c = a @ b."""
    number = {"type": "scalar", "primitive_type": 14 if dtype == "f32" else 15}
    pointer, size = {"type": "pointer", "pointee_type": number}, {"type": "scalar", "primitive_type": 5}
    trans_a, trans_b = (112 if letter == "T" else 111 for letter in layout)
    product = {"type": "library_node", "code": "GEMM", "layout": 101, "precision": 115 if dtype == "f32" else 100}
    product |= {"m": "m", "n": "n", "k": "k", "trans_a": trans_a, "trans_b": trans_b, "implementation_type": "BLAS"}
    product |= {"lda": "m" if layout[0] == "T" else "k", "ldb": "k" if layout[1] == "T" else "n", "ldc": "n"}
    sources: dict[str, dict[str, Any]] = {f"__{name.upper()}": {"type": "access_node", "data": name} for name in "abc"}
    for connector, text in (("__alpha", "1"), ("__beta", "0")):
        sources[connector] = {"type": "constant_node", "data": text, "data_type": number}
    nodes = [{**node, "element_id": id} for id, node in enumerate([product, *sources.values()], 2)]
    edge: dict[str, Any] = {"src_conn": "void", "dst": 2, "subset": []}
    edges = [
        edge | {"element_id": 10 + id, "src": id, "dst_conn": connector, "base_type": node.get("data_type", pointer)}
        for id, (connector, node) in enumerate(sources.items(), 3)
    ]
    block = {"type": "block", "element_id": 1, "dataflow": {"nodes": nodes, "edges": edges}}
    document = {
        "name": "matmul",
        "type": "CPU",
        "arguments": list("abcmnk"),
        "containers": dict.fromkeys("abc", pointer) | dict.fromkeys("mnk", size),
        "structures": [],
        "externals": [],
        "return_type": {"type": "scalar", "primitive_type": 0},
        "root": {"type": "sequence", "element_id": 0, "children": [block]},
    }
    return json.dumps(document).encode()


@cache
def compiled(dtype: str, layout: str, target: str) -> LoadedKernel:
    built = pipeline.build(pipeline.prepare(graph(dtype, layout), Options(target=target), Limits()))
    return LoadedKernel(built.files["object"], built.manifest["symbol"])


def turn(action: Callable[[], object]) -> list[float]:
    action()
    times: list[float] = []
    while sum(times) < TURN_SECONDS or len(times) < 3:
        start = time.perf_counter()
        action()
        times.append(time.perf_counter() - start)
    return times


def measure(case: str, target: str, turns: int) -> tuple[float, float]:
    """Ours and OpenBLAS's, in GFLOP/s at the median time."""
    shape, dtype, layout = [*case.split(":"), "NN"][:3]
    m, n, k = map(int, shape.split("x"))
    rng = np.random.default_rng(0)
    a, b, c, expected = (
        np.array(rng.standard_normal(extents), f"float{dtype[1:]}", order="F" if letter == "T" else "C")
        for extents, letter in zip([(m, k), (k, n), (m, n), (m, n)], layout + "NN", strict=True)
    )
    kernel, arrays = compiled(dtype, layout, target), [a, b, c, np.array(m), np.array(n), np.array(k)]
    args = [(array.ctypes.data, array.nbytes) for array in arrays]
    assert kernel.call(args).code == 0
    np.testing.assert_allclose(c, a @ b, rtol=0, atol=4 * k * np.finfo(c.dtype).eps)
    ours, theirs = [], []
    for _ in range(turns):
        time.sleep(SETTLE_SECONDS)
        ours += turn(lambda: kernel.call(args))
        theirs += turn(lambda: np.matmul(a, b, out=expected))
    return 2e-9 * m * n * k / statistics.median(ours), 2e-9 * m * n * k / statistics.median(theirs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=CASES.split())
    parser.add_argument("--target", default="host")
    parser.add_argument("--turns", type=int, default=9)
    options = parser.parse_args()
    print("| MxNxK | Graphkiln, GFLOP/s | OpenBLAS, GFLOP/s | Ratio |\n|---|--:|--:|--:|")
    ratios = []
    for case in options.cases:
        ours, theirs = measure(case, options.target, options.turns)
        ratios.append(ours / theirs)
        print(f"| {case} | {ours:.1f} | {theirs:.1f} | {ratios[-1]:.2f} |", flush=True)
    print(f"\nGeometric mean {statistics.geometric_mean(ratios):.2f}, worst {min(ratios):.2f}")


if __name__ == "__main__":
    main()
