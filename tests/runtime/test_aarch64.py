"""Objects for aarch64, linked by a cross compiler and run under qemu. GRAPHKILN_ALL_CASES=1 runs every case."""

import json
import os
import struct
import subprocess
from pathlib import Path

import ml_dtypes  # noqa: F401  (it teaches NumPy the name bfloat16)
import numpy as np
import pytest

from graphkiln_compiler import pipeline
from graphkiln_compiler.ir.statements import Fault
from tests.support.cases import cases
from tests.support.kernels import bind, prepare, results
from tests.support.servers import require

CASES = [case for kind in ("trace", "sdfg") for case in cases(kind)]
CASES = CASES if os.environ.get("GRAPHKILN_ALL_CASES") == "1" else CASES[::8]
LAYER = {
    "nodes": [
        {"id": 0, "op": "Input", "name": "a", "dtype": "FP32", "rows": "M", "cols": "K"},
        {"id": 1, "op": "Input", "name": "b", "dtype": "FP32", "rows": "N", "cols": "K"},
        {"id": 2, "op": "Input", "name": "c", "dtype": "FP32", "rows": "N", "cols": "P"},
        {"id": 3, "op": "Transpose", "inputs": [1]},
        {"id": 4, "op": "MatMul", "inputs": [0, 3]},
        {"id": 5, "op": "ReLU", "inputs": [4]},
        {"id": 6, "op": "MatMul", "inputs": [5, 2], "name": "y"},
    ]
}
LAYER_GRAPH = json.dumps(LAYER).encode()


def emulated(folder, graphs):
    """Links all the graphs into one program. Gives `run(graph, inputs, shapes)`, which returns a code and results."""
    compiler, emulator = require("aarch64-linux-gnu-gcc"), require("qemu-aarch64")
    prepared = {graph: prepare(graph, "aarch64") for graph in graphs}
    built = {id: pipeline.build(p) for id, p in {p.id: p for p in prepared.values()}.items()}
    for id, artifacts in built.items():
        (folder / f"{id}.o").write_bytes(artifacts.files["object"])
    symbols = ", ".join(artifacts.manifest["symbol"] for artifacts in built.values())
    headers = b"".join(artifacts.files["header"] for artifacts in built.values())
    (folder / "kernels.h").write_bytes(headers + f"#define KERNELS {symbols}\n".encode())
    objects, runner = [f"{id}.o" for id in built], Path(__file__).with_name("runner.c")
    for flags in (["-shared", "-Wl,-z,text,-z,defs", "-o", "kernels.so"], ["-static", "-I.", runner, "-o", "runner"]):
        subprocess.run([compiler, "-Wl,--fatal-warnings", *flags, *objects, "-lm", "-lpthread"], cwd=folder, check=True)

    def run(graph, inputs, shapes=None, shorten=None):
        signature = prepared[graph].signature
        bound = bind(signature, inputs, shapes)
        arrays = {a.name: np.array(bound[a.name], a.dtype) for a in signature.arguments}
        if shorten:
            arrays[shorten] = arrays[shorten].ravel()[:-1]
        request = struct.pack("2q", list(built).index(prepared[graph].id), len(arrays))
        request += b"".join(struct.pack("q", array.nbytes) + array.tobytes() for array in arrays.values())
        # The oldest core that the target covers: it has no atomic or half-precision extensions.
        command = [emulator, "-cpu", "cortex-a53", folder / "runner"]
        answer, offset = subprocess.check_output(command, input=request, timeout=60), 8
        for name, array in arrays.items():
            arrays[name] = np.frombuffer(answer, array.dtype, array.size, offset).reshape(array.shape)
            offset += array.nbytes
        return struct.unpack_from("q", answer)[0], results(signature, arrays)

    return run


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return emulated(tmp_path_factory.mktemp("aarch64"), [LAYER_GRAPH, *(case.graph for case in CASES)])


@pytest.mark.parametrize("case", CASES, ids=repr)
def test_conformance(run, case):
    code, outputs = run(case.graph, case.inputs, case.shapes)
    assert code == 0
    case.check(outputs)


def layer_inputs(m, k, n, p):
    rng, shapes = np.random.default_rng(0), {"a": (m, k), "b": (n, k), "c": (n, p)}
    return {name: rng.integers(-3, 4, shape).astype(np.float32) for name, shape in shapes.items()}


@pytest.mark.parametrize("sizes", [(101, 401, 83, 37), (1, 70, 300, 90), (50, 33, 70, 1), (7, 3, 5, 2)], ids=str)
def test_threaded_products(run, sizes):
    inputs = layer_inputs(*sizes)
    code, outputs = run(LAYER_GRAPH, inputs)
    assert code == 0
    assert np.array_equal(outputs["y"], np.maximum(inputs["a"] @ inputs["b"].T, 0) @ inputs["c"])


def test_bounds_are_checked(run):
    assert run(LAYER_GRAPH, layer_inputs(7, 3, 5, 2), shorten="b")[0] == Fault.OUT_OF_BOUNDS


def test_the_server_compiles_for_another_architecture_but_refuses_to_run_it(server):
    foreign = "x86-64" if os.uname().machine == "aarch64" else "aarch64"
    manifest = server.http.post("/compile", params={"target": foreign}, content=LAYER_GRAPH).raise_for_status().json()
    assembly = server.http.get(f"/kernels/{manifest['id']}/asm").raise_for_status().text
    assert ("fmla" if foreign == "aarch64" else "mulps") in assembly
    inputs = {name: array.tolist() for name, array in layer_inputs(2, 2, 2, 2).items()}
    answer = server.http.post("/execute", json={"kernel": manifest["id"], "inputs": inputs})
    assert (answer.status_code, answer.json()["code"]) == (422, "unsupported")
