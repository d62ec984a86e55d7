"""Small graphs whose results are plain to see."""

import itertools
import json

_INT64 = 5
_ASSIGN, _SDIV = 0, 25
_numbers = itertools.count(1000)


def trace(*nodes, **top):
    return json.dumps({"nodes": [{"id": id} | node for id, node in enumerate(nodes)], **top}).encode()


def given(name="x", dtype="FP32", rows="R", cols="C"):
    return {"op": "Input", "name": name, "dtype": dtype, "rows": rows, "cols": cols}


def add_scalar(number, x="x", y="y", dtype="FP32", **top):
    """y = x + number"""
    return trace(given(x, dtype), {"op": "AddScalar", "name": y, "inputs": [0], "scalar": number}, **top)


def unseen():
    """A number, and the `add_scalar` of it, which no other test compiles."""
    number = next(_numbers)
    return number, add_scalar(number)


def chain(length):
    """Slow to compile, in proportion to its length."""
    steps = [{"op": ("Tanh", "GELU", "Softmax")[id % 3], "inputs": [id]} for id in range(length)]
    return trace(given(), *steps)


# w += x, and y = 2 w
ACCUMULATE = trace(
    given("x"),
    given("w"),
    {"op": "Add", "inputs": [1, 0], "is_inplace": True},
    {"op": "MulScalar", "name": "y", "inputs": [2], "scalar": 2},
)
MULTIPLY = trace(given("x"), given("w"), {"op": "Mul", "name": "y", "inputs": [0, 1]})
OUTER = trace(given("x", cols=1), given("w", rows=1), {"op": "Mul", "name": "y", "inputs": [0, 1]})


def _scalar(primitive=_INT64):
    return {"type": "scalar", "primitive_type": primitive}


def _pointer(primitive=_INT64):
    return {"type": "pointer", "pointee_type": _scalar(primitive)}


def _sequence(*children):
    return {"type": "sequence", "element_id": 0, "children": list(children)}


def _tasklet(code, target, *sources):
    """Each place is (container, its type, subset)."""
    inputs = [f"_in{id}" for id in range(len(sources))]
    nodes = [{"type": "tasklet", "element_id": 100, "code": code, "inputs": inputs, "output": "_out"}]
    edges = []
    for id, ((name, type, subset), connector) in enumerate(zip([*sources, target], [*inputs, None], strict=True)):
        nodes.append({"type": "access_node", "element_id": id, "data": name})
        ends = (id, "void", 100, connector) if connector else (100, "_out", id, "void")
        edge = dict(zip(("src", "src_conn", "dst", "dst_conn"), ends, strict=True))
        edges.append(edge | {"element_id": 200 + id, "subset": subset, "base_type": type})
    return {"type": "block", "element_id": 0, "dataflow": {"nodes": nodes, "edges": edges}}


def _sdfg(name, containers, *body, local=None):
    graph = {"name": name, "type": "CPU", "arguments": list(containers), "containers": containers | (local or {})}
    return json.dumps(graph | {"structures": [], "externals": [], "root": _sequence(*body)}).encode()


def _assign(symbol, expression):
    return {"type": "assignment_block", "element_id": 0, "assignments": [{"symbol": symbol, "expression": expression}]}


# y[0] = table[at] / by
PICK = _sdfg(
    "pick",
    {"table": _pointer(), "at": _scalar(), "by": _scalar(), "y": _pointer()},
    _tasklet(_SDIV, ("y", _pointer(), ["0"]), ("table", _pointer(), ["at"]), ("by", _scalar(), [])),
)


def _malloc(name, size):
    nodes = [
        {"type": "library_node", "element_id": 1, "code": "Malloc", "size": size, "implementation_type": ""},
        {"type": "access_node", "element_id": 2, "data": name},
    ]
    edge = {"element_id": 3, "src": 1, "src_conn": "_ret", "dst": 2, "dst_conn": "void", "subset": []}
    return {"type": "block", "element_id": 0, "dataflow": {"nodes": nodes, "edges": [edge | {"base_type": _pointer()}]}}


# scratch = malloc(n elements); scratch[put] = value; y[0] = scratch[get]
SCRATCH = _sdfg(
    "scratch",
    {"n": _scalar(), "put": _scalar(), "value": _scalar(), "get": _scalar(), "y": _pointer()},
    _malloc("scratch", "8*n"),
    _tasklet(_ASSIGN, ("scratch", _pointer(), ["put"]), ("value", _scalar(), [])),
    _tasklet(_ASSIGN, ("y", _pointer(), ["0"]), ("scratch", _pointer(), ["get"])),
    local={"scratch": _pointer()},
)

# Steps a generator n times and leaves its state in y[0]. No compiler can shorten that, and n = 2**62 never ends.
SPIN = _sdfg(
    "spin",
    {"n": _scalar(), "y": _pointer()},
    _assign("state", "1"),
    {
        "type": "for",
        "element_id": 0,
        "indvar": "i",
        "init": "0",
        "condition": "i < n",
        "update": "1 + i",
        "root": _sequence(_assign("state", "imod(48271*state, 2147483647)")),
    },
    _tasklet(_ASSIGN, ("y", _pointer(), ["0"]), ("state", _scalar(), [])),
    local={"state": _scalar(), "i": _scalar()},
)
FOREVER = 2**62


def spin_result(n):
    return pow(48271, n, 2147483647)
