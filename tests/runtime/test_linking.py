"""Objects and headers, downloaded from the server and linked as docs/c-abi.md says."""

import ctypes
import json
import subprocess

import numpy as np
import pytest


def node(id, op, *inputs, **fields):
    return {"id": id, "op": op, "inputs": list(inputs), **fields}


def matrix(id, name, rows, cols):
    return node(id, "Input", name=name, dtype="FP32", rows=rows, cols=cols)


GRAPHS = {
    "dense": [matrix(0, "float", 150, 90), matrix(1, "int", 90, 70), node(2, "MatMul", 0, 1), node(3, "Tanh", 2)],
    "softmax": [matrix(0, "*/", 150, 70), node(1, "Softmax", 0)],
}
PROGRAM = """
#include <stdio.h>
#include "dense.h"
#include "softmax.h"

static float x[150 * 90], w[90 * 70], hidden[150 * 70], y[150 * 70];

int main(void) {
    gk_run run = GK_RUN_INIT;
    if (!fread(x, sizeof x, 1, stdin) || !fread(w, sizeof w, 1, stdin)) return 1;
    if (DENSE_call(x, 150 * 90, w, 90 * 70 - 1, hidden, 150 * 70, &run) != GK_OUT_OF_BOUNDS) return 2;
    if (run.fault_argument != 1 || run.fault_extent != 90 * 70 - 1) return 3;
    if (DENSE_call(x, 150 * 90, w, 90 * 70, hidden, 150 * 70, NULL) != GK_OK) return 4;
    run.threads = 3;
    if (SOFTMAX_call(hidden, 150 * 70, y, 150 * 70, &run) != GK_OK) return 5;
    return !fwrite(y, sizeof y, 1, stdout);
}
"""


@pytest.fixture(scope="module")
def downloads(server, tmp_path_factory):
    folder, symbols = tmp_path_factory.mktemp("objects"), {}
    for (name, nodes), target in zip(GRAPHS.items(), ["host", "x86-64"], strict=True):
        answer = server.http.post("/compile", params={"target": target}, content=json.dumps({"nodes": nodes}))
        manifest = answer.raise_for_status().json()
        symbols[name] = manifest["symbol"]
        for kind, suffix in (("object", "o"), ("header", "h")):
            artifact = server.http.get(manifest["artifacts"][kind]).raise_for_status()
            (folder / f"{name}.{suffix}").write_bytes(artifact.content)
    return folder, symbols


def softmax(x):
    return np.exp(x) / np.exp(x).sum(axis=1, keepdims=True)


@pytest.mark.parametrize("compiler", [["cc"], ["c++", "-Wl,--gc-sections"], ["cc", "-static"]], ids=" ".join)
def test_a_program_linked_with_two_kernels_gets_the_right_numbers(downloads, compiler):
    folder, symbols = downloads
    (folder / "main.c").write_text(PROGRAM.replace("DENSE", symbols["dense"]).replace("SOFTMAX", symbols["softmax"]))
    flags = ["-Wall", "-Werror", "-Wl,--fatal-warnings", "-o", "main"]
    subprocess.run([*compiler, *flags, "main.c", "dense.o", "softmax.o", "-lm", "-lpthread"], cwd=folder, check=True)
    rng = np.random.default_rng(0)
    x, w = rng.standard_normal((150, 90), np.float32), rng.standard_normal((90, 70), np.float32) / 8
    output = subprocess.check_output(folder / "main", input=x.tobytes() + w.tobytes(), timeout=60)
    expected = softmax(np.tanh(x.astype(float) @ w))
    np.testing.assert_allclose(np.frombuffer(output, np.float32).reshape(150, 70), expected, rtol=1e-5)


def test_a_shared_library_exports_only_the_kernels_and_needs_no_executable_stack(downloads):
    folder, symbols = downloads
    library = folder / "kernels.so"
    subprocess.run(["cc", "-shared", "-Wl,-z,text", "dense.o", "softmax.o", "-o", library], cwd=folder, check=True)
    exported = subprocess.check_output(["nm", "-D", "--defined-only", "-j", library], text=True)
    assert set(exported.split()) == set(symbols.values())
    segments = subprocess.check_output(["readelf", "-lW", library], text=True).splitlines()
    assert [line.split()[-2] for line in segments if "GNU_STACK" in line] == ["RW"]

    x, y = np.random.default_rng(0).standard_normal((150, 70), np.float32), np.empty((150, 70), np.float32)
    args = (ctypes.c_int64 * 4)(x.ctypes.data, x.nbytes, y.ctypes.data, y.nbytes)
    assert ctypes.CDLL(str(library))[symbols["softmax"]](args, None) == 0
    np.testing.assert_allclose(y, softmax(x.astype(float)), rtol=1e-5)
