"""No input gives a 500 or costs a worker. GRAPHKILN_FUZZ_ROUNDS and GRAPHKILN_FUZZ_SEED choose the tries."""

import json
import os
import random
import subprocess
import sys

import numpy as np
import pytest
import safetensors.numpy

from tests.service import graphs
from tests.service.calls import X, compile_graph, npy, ok
from tests.support.cases import ROOT, Case

ROUNDS = int(os.environ.get("GRAPHKILN_FUZZ_ROUNDS", "20"))
SEED = int(os.environ.get("GRAPHKILN_FUZZ_SEED", "0"))
CASES = [Case(path.parent) for kind in ("trace", "sdfg") for path in sorted(ROOT.glob(f"{kind}/*/case.json"))]
ODD_VALUES = [
    *(None, True, 0, 1, -1, 2, 2**31, 2**63 - 1, -(2**63), 2**64, 10**30, 0.5, 1e300, float("nan"), [], {}, [[]], [0]),
    *("", "0", "-1", "_s0", "-_s0", "9223372036854775807", "idiv(1, 0)", "_s0**64", "(", "\0", "\ud800", '"\n*/%s\\'),
]


def mutate_json(document, rng):
    """Changes one place: to an odd value, to a value from elsewhere in the document, or by dropping it."""
    places, unseen = [], [document]
    while unseen:
        parent = unseen.pop()
        for key in parent if isinstance(parent, dict) else range(len(parent)):
            if key not in ("debug_info", "storage_type"):
                places.append((parent, key))
                unseen += [parent[key]] if isinstance(parent[key], dict | list) else []
    parent, key = rng.choice(places)
    choice = rng.random()
    if choice < 0.1:
        del parent[key]
    else:
        alike = [other[name] for other, name in places if name == key]
        parent[key] = json.loads(json.dumps(rng.choice(ODD_VALUES if choice < 0.55 else alike)))
    return document


def mutate_bytes(data, rng):
    data = bytearray(data)
    at = rng.randrange(len(data))
    data[at : at + rng.choice([0, 1, 1, 1, 8, len(data)])] = rng.choice(
        [b"", rng.randbytes(1), b"9" * 20, b"-", b"0", b"[" * 2000, b"\r\n", b'"', b"\\ud800", b"\\N{DASH}"]
    )
    return bytes(data)


def mutate_array(array, rng):
    choice = rng.randrange(5)
    if choice == 0 and array.dtype.kind in "iu":
        limits = np.iinfo(array.dtype)
        return np.full_like(array, rng.choice([limits.min, limits.max, 0, min(limits.max, 1000)]))
    if choice == 1 and array.ndim:
        return array[: rng.randrange(len(array) + 1)]
    if choice == 2:
        return np.frombuffer(rng.randbytes(array.nbytes), array.dtype).reshape(array.shape)
    return array.ravel() if choice == 3 else array.T.copy()


@pytest.fixture
def judge(server):
    """Takes each answer. A worker may be lost to a deadline only."""
    crashes = server.log.count("ended with status")

    def check(response, what):
        assert response.status_code < 500, f"{what!r:.3000}\n{server.log[-3000:]}"
        return response

    yield check
    assert server.log.count("ended with status") == crashes


def execute(server, kernel, arrays, shapes):
    query = {f"shape.{name}": ",".join(map(str, shape)) for name, shape in shapes.items()}
    return server.http.post(
        "/execute",
        params=query | {"kernel": kernel, "timeout": 0.5},
        content=safetensors.numpy.save(arrays),
        headers={"Content-Type": "application/x-safetensors"},
    )


def test_mutated_graphs_and_arrays(server, judge):
    rng = random.Random(SEED)
    small = [case for case in CASES if len(case.graph) < 100_000]
    for case in rng.choices(small, k=ROUNDS):
        graph = json.dumps(mutate_json(json.loads(case.graph), rng))
        response = judge(server.http.post("/compile", content=graph), (case, graph))
        if response.status_code != 200:
            continue
        judge(execute(server, response.json()["id"], case.inputs, case.shapes), (case, graph))
        for name in rng.choices(sorted(case.inputs), k=4) if case.inputs else ():
            arrays = case.inputs | {name: mutate_array(case.inputs[name], rng)}
            judge(execute(server, response.json()["id"], arrays, case.shapes), (case, graph, name, arrays[name]))


def test_mutated_bodies(server, judge):
    rng = random.Random(SEED)
    graph = graphs.add_scalar(1)
    kernel = {"kernel": compile_graph(server, graph)["id"]}
    typed = {"dtype": "float32", "shape": [1, 1], "base64": "AAAAAA=="}
    documents = [kernel | {"inputs": {"x": x}} for x in (X.tolist(), typed)]
    build = server.http.build_request
    headers = {"Content-Type": "application/x-safetensors"}
    requests = [
        build("POST", "/execute", params=kernel, content=safetensors.numpy.save({"x": X}), headers=headers),
        build("POST", "/arrays", content=safetensors.numpy.save({"x": X}), headers=headers),
        build("POST", "/execute", params=kernel, files={"x": npy(X)}),
        build("POST", "/execute", files={"graph": graph, "x": json.dumps(X.tolist())}),
        *(build("POST", "/execute", json=document) for document in documents),
    ]
    for request in requests:
        body, headers = request.read(), {"Content-Type": request.headers["Content-Type"]}
        ok(server.http.post(request.url, content=body, headers=headers))
        for _ in range(ROUNDS):
            mutant = mutate_bytes(body, rng)
            judge(server.http.post(request.url, content=mutant, headers=headers), mutant)
    for document in documents * ROUNDS:
        mutant = json.dumps(mutate_json(json.loads(json.dumps(document)), rng))
        judge(server.http.post("/execute", content=mutant, headers={"Content-Type": "application/json"}), mutant)


def test_schemathesis_finds_no_500_and_no_answer_outside_the_schema(server, tmp_path):
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{server.url}/openapi.json", "--checks", checks]
    command += ["--seed", str(SEED), "--max-examples", str(ROUNDS // 2 + 1), "--suppress-health-check", "all"]
    command += ["--phases", "examples,fuzzing" if ROUNDS < 100 else "examples,coverage,fuzzing"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, env=os.environ | {"NO_PROXY": "*"})
    assert result.returncode == 0, result.stdout + result.stderr
