"""Cold `/compile` requests: for the benchmark graphs, and for generated ones that show how the time scales."""

import json
import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import httpx

from benchmarks.processes import serving

Nodes = list[dict[str, Any]]

_LOOK_SECONDS, _MOST_LOOKS = 0.25, 40


class CompileFailed(Exception):
    pass


@dataclass(frozen=True)
class Compiled:
    seconds: float
    manifest: bytes
    object: bytes


def compile_cold(client: httpx.Client, graph: bytes) -> Compiled:
    start = time.perf_counter()
    response = client.post("/compile", content=graph)
    seconds = time.perf_counter() - start
    if not response.is_success:
        raise CompileFailed(f"{response.status_code} {response.text[:300]}")
    if response.json()["cached"]:
        raise CompileFailed("the answer came from the cache")
    return Compiled(
        seconds, response.content, client.get(response.json()["artifacts"]["object"]).raise_for_status().content
    )


def _trace(name: str, nodes: Nodes) -> bytes:
    return json.dumps({"name": name, "nodes": [{"id": i, **node} for i, node in enumerate(nodes)]}).encode()


def _input(rows: int, cols: int) -> dict[str, Any]:
    return {"op": "Input", "dtype": "FP32", "rows": rows, "cols": cols}


def warm_up(client: httpx.Client) -> None:
    """The peers' compilers, too, see an unrelated function before they are timed. Several reach several workers."""
    for i in range(4):
        compile_cold(client, _trace(f"unrelated{i}", [_input(300, 200), {"op": "FMA", "inputs": [0, 0, 0]}]))
    _wait_until_idle()


def _wait_until_idle() -> None:
    """A new server's workers warm up in the background, which would slow whoever comes first."""

    def busy_seconds() -> float:
        user, nice, system = map(int, Path("/proc/stat").read_text().split()[1:4])
        return (user + nice + system) / os.sysconf("SC_CLK_TCK")

    for _ in range(_MOST_LOOKS):
        before = busy_seconds()
        time.sleep(_LOOK_SECONDS)
        if busy_seconds() - before < _LOOK_SECONDS / 5:
            return


def _chain(count: int, ops: list[str]) -> Nodes:
    """Each node reads the one before. Binary ones also reach further back, and no two have the same scalar."""
    nodes = [_input(512, 1024), _input(1, 1024)]
    for i in range(2, count):
        op = ops[i % len(ops)]
        more = {"Add": [max(i - 5, 0)], "Mul": [1]}.get(op, [])
        nodes.append({"op": op, "inputs": [i - 1 if i > 2 else 0, *more], "scalar": 1 + i / 4096})
    return nodes


def _layer(size: int) -> Nodes:
    steps = [("LayerNorm", [0]), ("MatMul", [2, 1]), ("GELU", [3]), ("Softmax", [4])]
    return [_input(size, size), _input(size, size), *({"op": op, "inputs": inputs} for op, inputs in steps)]


_ELEMENTWISE = ["MulScalar", "Add", "Tanh", "Mul", "AddScalar", "SiLU"]
# What grows: the sizes that it takes, and the graph of each size.
SCALING: dict[str, tuple[tuple[int, ...], Callable[[int], Nodes]]] = {
    "nodes, element-wise": ((300, 3000), lambda count: _chain(count, _ELEMENTWISE)),
    "nodes, with norms and softmax": ((300, 3000), lambda count: _chain(count, [*_ELEMENTWISE, "RMSNorm", "Softmax"])),
    "rows and columns: norm, matmul, GELU, softmax": ((256, 4096, 65536), _layer),
}


def scaling_row(scratch: Path, what: str, size: int) -> dict[str, Any]:
    """On a server of its own, since a worker keeps the regions that it has compiled, and these graphs share some."""
    row = {"what": what, "size": size}
    with TemporaryDirectory(dir=scratch) as folder, serving(Path(folder)) as client:
        warm_up(client)
        try:
            compiled = compile_cold(client, _trace("scaling", SCALING[what][1](size)))
        except CompileFailed as error:
            return row | {"detail": str(error)}
    return row | {"seconds": compiled.seconds, "object_bytes": len(compiled.object)}
