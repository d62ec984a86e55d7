"""Times CubeCL kernels beside the same work as a trace, or in NumPy: python -m benchmarks.cubecl [KERNEL...]

The kernels are those of tests/cases/cubecl, in checked mode. Each result is compared with its peer's first.
"""

import argparse
import gzip
import json
import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks.measuring import median_seconds
from graphkiln_compiler import pipeline
from graphkiln_compiler.native import LoadedKernel
from graphkiln_compiler.options import Limits, Options
from graphkiln_compiler.sizes import Resolver

CASES = Path(__file__).parent.parent / "tests" / "cases" / "cubecl"
TURNS = 7

Array = NDArray[np.float32]


class Native:
    """A compiled graph with its arguments."""

    def __init__(self, graph: bytes, given: Mapping[str, Any], cubes: tuple[int, ...] | None = None) -> None:
        start = time.perf_counter()
        prepared = pipeline.prepare(graph, Options(), Limits())
        built = pipeline.build(prepared)
        self.compile_seconds = time.perf_counter() - start
        self._kernel = LoadedKernel(built.files["object"], built.manifest["symbol"])
        shapes = {name: value.shape for name, value in given.items() if np.ndim(value)}
        scalars = {name: value for name, value in given.items() if name not in shapes}
        sizes = Resolver(prepared.signature).resolve(shapes, scalars, {}, False, cubes)
        values = {**given, **sizes.values}
        self._arrays = [np.asarray(values[a.name], a.dtype) for a in prepared.signature.arguments]
        self._args = [(array.ctypes.data, array.nbytes) for array in self._arrays]

    def __call__(self) -> None:
        if code := self._kernel.call(self._args).code:
            raise RuntimeError(f"the kernel returned {code}")


@dataclass
class Match:
    size: str
    kernel: Native
    peer_name: str
    peer: Callable[[], object]
    results: tuple[Array, Array]  # where each of the two writes


def _kernel(name: str, cubes: tuple[int, ...], **given: Any) -> Native:
    return Native(gzip.decompress((CASES / name / "graph.json.gz").read_bytes()), given, cubes)


def _random(*shape: int) -> Array:
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def _trace(steps: list[dict[str, Any]], **arrays: Array) -> Native:
    """Node 0 is `x`, and the last step is `y`."""
    nodes = [{"op": "Input", "name": "x", "dtype": "FP32", "rows": "R", "cols": "C"}, *steps]
    nodes[-1] |= {"name": "y"}
    return Native(json.dumps({"nodes": [node | {"id": id} for id, node in enumerate(nodes)]}).encode(), arrays)


def gelu(name: str, line: int) -> Match:
    x = _random(4096, 1024)
    ours, theirs = np.zeros_like(x), np.zeros_like(x)
    steps = [
        {"op": "MulScalar", "inputs": [0], "scalar": 0.5**0.5},
        {"op": "Erf", "inputs": [1]},
        {"op": "AddScalar", "inputs": [2], "scalar": 1},
        {"op": "MulScalar", "inputs": [0], "scalar": 0.5},
        {"op": "Mul", "inputs": [4, 3]},
    ]
    kernel = _kernel(name, (x.size // (256 * line),), x=x, y=ours)
    return Match("4096x1024", kernel, "trace", _trace(steps, x=x, y=theirs), (ours, theirs))


def softmax(name: str) -> Match:
    x = _random(4096, 1024)
    ours, theirs = np.zeros_like(x), np.zeros_like(x)
    trace = _trace([{"op": "Softmax", "inputs": [0]}], x=x, y=theirs)
    return Match("4096x1024", _kernel(name, (1, 1024), x=x, y=ours), "trace", trace, (ours, theirs))


def reduction(name: str) -> Match:
    x, ours, theirs = _random(256, 16384), np.zeros(256, np.float32), np.zeros(256, np.float32)
    kernel = _kernel(name, (256,), x=x, sums=ours)
    return Match("256x16384", kernel, "NumPy", lambda: x.sum(1, out=theirs), (ours, theirs))


def matmul(name: str) -> Match:
    a, b = _random(2, 512, 512)
    ours, theirs = np.zeros_like(a), np.zeros_like(a)
    kernel = _kernel(name, (32, 32), a=a, b=b, c=ours)
    return Match("512x512x512", kernel, "NumPy", lambda: np.matmul(a, b, out=theirs), (ours, theirs))


MATCHES: dict[str, Callable[[str], Match]] = {
    "gelu_lines": lambda name: gelu(name, 4),
    "gelu_scalars": lambda name: gelu(name, 1),
    "plane_softmax": softmax,
    "tree_reduction": reduction,
    "tiled_matmul": matmul,
}


def row(name: str, seconds: float) -> str:
    match = MATCHES[name](name)
    match.kernel()
    match.peer()
    np.testing.assert_allclose(*match.results, rtol=1e-4, atol=1e-5 * np.abs(match.results[1]).max())
    # The warm-up of a turn outlasts the spinning of OpenBLAS's idle threads.
    turns = [(median_seconds(match.kernel, seconds), median_seconds(match.peer, seconds)) for _ in range(TURNS)]
    ours, theirs = map(statistics.median, zip(*turns, strict=True))
    figures = f"{ours * 1e3:.3f} | {match.peer_name} | {theirs * 1e3:.3f} | {theirs / ours:.2f}x"
    return f"| {name} | {match.size} | {match.kernel.compile_seconds * 1e3:.0f} | {figures} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kernels", nargs="*", help=f"of {', '.join(MATCHES)} (default: all)")
    parser.add_argument("--seconds", type=float, default=0.1, help="how long to time each turn")
    options = parser.parse_args()
    if unknown := set(options.kernels) - MATCHES.keys():
        parser.error(f"there is no kernel {min(unknown)}")
    pipeline.warm_up()
    print("| Kernel | Size | Compile, ms | Run, ms | Peer | Its run, ms | Speed |\n|---|---|--:|--:|---|--:|--:|")
    for name in options.kernels or MATCHES:
        print(row(name, options.seconds), flush=True)


if __name__ == "__main__":
    main()
