"""`python -m benchmarks.gpu`: on an NVIDIA GPU, the conformance cases and then the traces' timings."""

import argparse
import statistics
import sys
from collections.abc import Callable
from contextlib import ExitStack, closing
from typing import Any

import numpy as np

from benchmarks.cases import CASES, Case, check
from graphkiln_compiler.gpu.running import Run
from graphkiln_service import cuda
from tests.gpu import running
from tests.gpu.graphs import SUPPORTED

_CALLS = 20  # in one CUDA graph
_REPLAYS = 25
_COLUMNS = ("Graphkiln", "PyTorch", "torch.compile", "Copy")


def conform(target: str, load: Callable[[bytes], Any]) -> int:
    """Returns how many cases failed."""
    failed = 0
    for name, case in SUPPORTED.items():
        try:
            with closing(load(running.build(case.graph, target=target)[1].files["ptx"])) as module:
                query = case.about.get("query")
                case.check(running.run_on(lambda _: module, case.graph, case.inputs, case.shapes, query, target=target))
        except Exception as error:
            failed += 1
            print(f"{name} FAILED: {error!r}")
    print(f"{len(SUPPORTED) - failed} of {len(SUPPORTED)} conformance cases pass on {target}\n")
    return failed


def _microseconds(call: Callable[[], object]) -> float:
    """The median for one call, between CUDA events. Replaying a graph leaves out everybody's Python."""
    import torch

    for _ in range(3):
        call()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(_CALLS):
            call()
    times = []
    for _ in range(_REPLAYS):
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end) * 1000 / _CALLS)
    return float(statistics.median(times))


def _graphkiln(case: Case, target: str, load: Callable[[bytes], Any]) -> tuple[float, int]:
    """The time, and the bytes that any implementation must read and write."""
    import torch

    prepared, built = running.build(case.graph(), target=target)
    inputs = case.arguments()
    arguments = running.bind(prepared.signature, inputs)
    arrays, args = running.addresses(prepared.signature, arguments)
    with ExitStack() as stack:
        module = stack.enter_context(closing(load(built.files["ptx"])))
        run = stack.enter_context(closing(Run(built.manifest, module, args, sys.maxsize)))
        run.upload()
        run.launch()
        run.download()
        check(arguments, case.expected(inputs))

        def call() -> None:
            module.stream = torch.cuda.current_stream().cuda_stream
            run.launch()

        time = _microseconds(call)
    roles = (argument.role for argument in prepared.signature.arguments)
    return time, sum(array.nbytes * (2 if role == "inout" else 1) for array, role in zip(arrays, roles, strict=True))


def _others(case: Case, traffic: int) -> list[float]:
    import torch

    from benchmarks.programs import trace_torch

    function = getattr(trace_torch, case.name)
    compiled = torch.compile(function)
    tensors = [
        torch.from_numpy(array.astype(np.float32)).to("cuda", getattr(torch, array.dtype.name))
        for array in case.arguments().values()
    ]
    source, copy = (torch.zeros(traffic // 2, dtype=torch.uint8, device="cuda") for _ in range(2))
    calls = (lambda: function(*tensors), lambda: compiled(*tensors), lambda: copy.copy_(source))
    with torch.no_grad():
        return [_microseconds(call) for call in calls]


def measure(target: str, load: Callable[[bytes], Any]) -> None:
    import torch

    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}; microseconds a call\n")
    print("| Trace |", " | ".join(_COLUMNS), "| Share of the copy's bandwidth | Speed over torch.compile |")
    print("|---" * (len(_COLUMNS) + 3) + "|")
    for case in (case for case in CASES.values() if case.suite == "trace"):
        ours, traffic = _graphkiln(case, target, load)
        eager, compiled, copy = _others(case, traffic)
        times = " | ".join(f"{time:.1f}" for time in (ours, eager, compiled, copy))
        print(f"| {case.name} | {times} | {copy / ours:.0%} | {compiled / ours:.2f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=("cases", "timings"))
    only = parser.parse_args().only
    if reason := cuda.why_no_worker():
        sys.exit(f"This needs an NVIDIA GPU, and {reason}.")
    from graphkiln_service.cuda import driver

    try:
        capability = driver.open_device()
    except driver.DriverError as error:
        sys.exit(f"This needs an NVIDIA GPU, and {error}.")
    if capability < 80:
        sys.exit(f"This needs compute capability 8.0, and the GPU has {capability / 10}.")
    target = "cuda-sm90" if capability >= 90 else "cuda-sm80"
    if only != "timings" and conform(target, driver.Module):
        sys.exit(1)
    if only != "cases":
        measure(target, driver.Module)


if __name__ == "__main__":
    main()
