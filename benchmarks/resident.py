"""What a call costs beyond its kernel: the `mlp` trace through the Python client, with and without bound weights.

Run it as `python -m benchmarks.resident`.
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import graphkiln as gk
from benchmarks.processes import serving


def mlp(x: Any, w1: Any, b1: Any, w2: Any) -> Any:
    return gk.gelu(x @ w1 + b1) @ w2


def _expected(x: Any, w1: Any, b1: Any, w2: Any) -> Any:
    hidden = x.astype(np.float64) @ w1 + b1
    return hidden / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (hidden + 0.044715 * hidden * hidden * hidden))) @ w2


def _timed(call: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = call()
    return time.perf_counter() - start, result


def measure(client: gk.Client, seconds: float) -> None:
    random = np.random.default_rng(0)
    shapes = {"w1": (768, 3072), "b1": (1, 3072), "w2": (3072, 768)}
    weights = {name: random.standard_normal(shape, np.float32) / 32 for name, shape in shapes.items()}
    x = random.standard_normal((256, 768), np.float32)
    function = client.jit(mlp)
    kernel = function.kernel(x, **weights)
    bound, bound_function = kernel.bind(**weights), function.bind(**weights)
    calls: dict[str, Callable[[], Any]] = {
        "kernel.bind": lambda: bound(x=x),
        "jit, bound": lambda: bound_function(x),
        "weights sent each time": lambda: kernel(x=x, **weights),
    }
    # The ways take turns, so that a change in the machine's speed reaches them all.
    samples: dict[str, list[float]] = {name: [] for name in calls}
    results: dict[str, Any] = {}
    own: list[float] = []
    end = time.perf_counter() + seconds
    while time.perf_counter() < end or len(own) < 5:
        for name, call in calls.items():
            elapsed, results[name] = _timed(call)
            samples[name].append(elapsed)
        own.append(results["kernel.bind"].seconds["kernel"])
    # Checked afterwards: idle BLAS threads would spin on into the timing.
    expected = _expected(x, **weights)
    for result in results.values():
        np.testing.assert_allclose(result["out"] if isinstance(result, dict) else result, expected, atol=1e-3)
    alone = statistics.median(own)
    print(f"Medians of {len(own)} calls\n\n| Call | ms | Times the kernel |\n|---|--:|--:|")
    for name, times in {"the kernel alone": own, **samples}.items():
        print(f"| {name} | {statistics.median(times) * 1e3:.1f} | {statistics.median(times) / alone:.2f} |")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.resident", description=__doc__)
    parser.add_argument("--seconds", type=float, default=5, help="how long to go on calling (default: 5)")
    seconds = parser.parse_args().seconds
    with (
        tempfile.TemporaryDirectory() as scratch,
        serving(Path(scratch)) as http,
        gk.Client(str(http.base_url)) as client,
    ):
        measure(client, seconds)


if __name__ == "__main__":
    main()
