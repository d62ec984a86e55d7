"""Version 2, as people write it by hand, and as nobody should."""

import copy
import json
import random
import re
from pathlib import Path

import numpy as np
import pytest

from graphkiln_compiler.errors import GraphError, UserError
from graphkiln_compiler.frontends.trace.version2.ops import OPS
from tests.numpy_code.comparing import record
from tests.numpy_code.everyday import CASES
from tests.support.kernels import interpret, prepare, run_native

PAGE = (Path(__file__).parents[2] / "docs/trace.md").read_text()
EXAMPLE = json.loads(re.search("(?s)```json file=decay.json\n(.*?)```", PAGE)[1])
X = np.arange(12, dtype=np.float32).reshape(3, 4) % 5


def graph(*nodes, **fields):
    listed = [{"id": "y"} | node for node in nodes]
    inputs = {"x": {"dtype": "float32", "shape": ["R", 4]}}
    return json.dumps({"version": 2, "inputs": inputs, "nodes": listed, "results": {"y": "y"}} | fields).encode()


def test_the_page_has_every_op_and_an_example_that_runs():
    assert [op for op in OPS if f"`{op}`" not in PAGE] == []
    got = run_native(json.dumps(EXAMPLE).encode(), {"x": X})
    last = X[0] / 4 + X[1] / 2 + X[2]
    np.testing.assert_array_equal(got["history"], [X[0], X[0] / 2 + X[1], last])
    np.testing.assert_allclose(got["shares"], np.exp(last) / np.exp(last).sum(), 1e-5)


@pytest.mark.parametrize(
    ("node", "want"),
    [
        ({"op": "reshape", "shape": [-1, 2]}, X.reshape(-1, 2)),
        ({"op": "transpose", "axes": [1, 0]}, X.T),
        ({"op": "broadcast", "shape": [2, "R", 4]}, [X, X]),
        ({"op": "slice", "axis": 0, "start": ["sub", "R", 2], "step": -1}, X[1::-1]),
        ({"op": "view", "shape": [["div", "R", 2], 2], "strides": [8, 5], "offset": 1}, [[X[0, 1], X[1, 2]]]),
        ({"op": "concatenate", "inputs": ["x", "x"], "axis": -1}, np.hstack([X, X])),
        ({"op": "pad", "inputs": ["x", 7], "before": [1, 0], "after": [0, 0]}, [[7] * 4, *X]),
        ({"op": "reduce", "combine": "max", "axes": [0]}, X.max(0)),
        ({"op": "mean", "axes": [1], "keep": True}, X.mean(1, keepdims=True)),
        ({"op": "argmin", "axis": 1}, X.argmin(1)),
        ({"op": "sort"}, np.sort(X)),
        ({"op": "argsort", "descending": True}, np.argsort(-X, kind="stable")),
        ({"op": "einsum", "inputs": ["x", "x"], "equation": "ik,jk"}, X @ X.T),
        ({"op": "rms_norm", "eps": 1}, X / np.sqrt((X * X).mean(1, keepdims=True) + 1)),
    ],
)
def test_ops(node, want):
    np.testing.assert_allclose(interpret(graph({"inputs": ["x"]} | node), {"x": X})["y"], want, 1e-6)


def test_weights_are_arguments_of_their_own():
    data = graph({"op": "matmul", "inputs": ["x", "w"]}, weights={"w": {"dtype": "float32", "shape": [4, 3]}})
    assert prepare(data).signature.weights == {"w"}
    np.testing.assert_array_equal(interpret(data, {"x": X, "w": X.T})["y"], X @ X.T)


def test_a_size_may_be_divided_by_a_difference():
    inputs = {"x": {"dtype": "float32", "shape": ["R", "C"]}}
    node = {"op": "view", "inputs": ["x"], "shape": [["div", "C", ["sub", "C", "R"]]], "strides": [1]}
    np.testing.assert_array_equal(run_native(graph(node, inputs=inputs), {"x": X})["y"], X[0])


def test_a_view_that_may_leave_its_tensor_is_tested_in_each_run():
    data = graph({"op": "view", "inputs": ["x"], "shape": [13], "strides": [1]})
    assert run_native(data, {"x": np.ones((4, 4), np.float32)})["y"].sum() == 13
    with pytest.raises(UserError, match="stay inside"):
        run_native(data, {"x": X})


@pytest.mark.parametrize(
    ("node", "pointer", "words"),
    [
        ({"op": "sofmax"}, "/op", "did you mean softmax?"),
        ({"op": "add", "inputs": ["x", "z"]}, "/inputs/1", 'the id "z"'),
        ({"op": "add"}, "", 'add (node "y"): it has 1 inputs'),
        ({"op": "softmax", "axis": 1}, "/axis", "it takes axes"),
        ({"op": "softmax", "axes": [2]}, "", "axis 2 is outside"),
        ({"op": "reshape", "shape": [2, "S"]}, "/shape/1", 'symbol "S"'),
        ({"op": "exp", "id": "x"}, "", "is taken"),
        ({"op": "view", "shape": [2], "strides": [-1]}, "", "stay inside"),
        ({"op": "place", "shape": ["R", 5], "windows": [{"strides": [5, 1], "offset": 0}]}, "", "must fill"),
        ({"op": "loop", "count": 2, "body": {"parameters": ["i", "s"], "results": ["t"]}}, "/body/results/0", '"t"'),
    ],
)
def test_a_problem_is_located(node, pointer, words):
    with pytest.raises(GraphError) as caught:
        prepare(graph({"inputs": ["x"]} | node))
    (problem,) = caught.value.problems
    assert problem.pointer == "/nodes/0" + pointer
    assert words in problem.message


ODD_VALUES = [
    None,
    True,
    -1,
    0,
    1,
    2,
    2**62,
    -(2**63),
    10**400,
    0.5,
    "",
    "R",
    "x",
    "n0",
    "int8",
    "bool",
    [],
    {},
    [[]],
    [0],
]
ODD_VALUES += [[None], ["mul", "R", "R"], ["div", 1, 0], ["min"], {"size": "R"}, *OPS, "if", "loop", "iota"]


def places(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


def test_a_damaged_trace_is_read_or_refused(count=400):
    documents = [EXAMPLE]
    for name in ("sobel", "confusion", "portfolio_risk", "gini"):
        documents.append(record(CASES[name][0], *CASES[name][1]).graph())
    choose, refused = random.Random(0), 0
    for _ in range(count):
        document = json.loads(json.dumps(choose.choice(documents)))
        holder, key = choose.choice(list(places(document)))
        holder[key] = copy.deepcopy(choose.choice(ODD_VALUES if key == "op" else ODD_VALUES[:25]))
        try:
            prepare(json.dumps(document).encode())
        except GraphError:
            refused += 1
    assert count / 2 < refused < count
