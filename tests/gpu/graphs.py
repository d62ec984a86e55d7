"""The graphs that the GPU tests share."""

import json

import numpy as np

from tests.support.cases import cases

CASES = {f"{kind}/{case.name}": case for kind in ("trace", "sdfg", "cubecl") for case in cases(kind)}


def trace(operation, rows, columns, dtype="FP32"):
    """`y = operation(x)`."""
    x = {"id": 0, "op": "Input", "name": "x", "dtype": dtype, "rows": rows, "cols": columns}
    return json.dumps({"nodes": [x, {"id": 1, "op": operation, "inputs": [0], "name": "y"}]}).encode()


def softmax(x):
    powers = np.exp(x.astype(np.float64) - x.max(axis=1, keepdims=True))
    return powers / powers.sum(axis=1, keepdims=True)


SOFTMAX = trace("Softmax", "R", "C")
