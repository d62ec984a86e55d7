"""What changes a kernel's id, and what does not."""

import json
import random
import re

import numpy as np
import pytest

from tests.sdfg import graphs as g
from tests.support.cases import cases
from tests.support.kernels import interpret, prepare

_VERBATIM = ("type", "code", "src_conn", "dst_conn", "inputs", "output", "value", "function_stem", "name", "mode")


def disguised(document, rng):
    """The same graph with other key order, element ids, node and edge order, temporaries' names and debug info."""
    temporaries = [name for name in document["containers"] if name not in document["arguments"]]
    names = dict(zip(temporaries, (f"z{n}" for n in rng.sample(range(10**6), len(temporaries))), strict=True))
    factor = rng.randrange(2, 10007)

    def change(value, key):
        if isinstance(value, list):
            entries = [change(entry, key) for entry in value]
            return rng.sample(entries, len(entries)) if key in ("nodes", "edges") else entries
        if key == "debug_info":
            return {"has": True, "filename": "/home/someone/secret.py", "start_line": rng.randrange(999)}
        if isinstance(value, dict):
            keys = rng.sample(list(value), len(value))
            return {names.get(k, k) if key == "containers" else k: change(value[k], k) for k in keys}
        if isinstance(value, str) and key not in _VERBATIM:
            return re.sub(r"\b[^\W\d]\w*", lambda match: names.get(match[0], match[0]), value)
        return value * factor % 10007 if key in ("element_id", "src", "dst") else value

    return change(document, "")


def identity(document):
    return prepare(json.dumps(document).encode()).id


@pytest.mark.parametrize("case", [case for case in cases("sdfg") if len(case.graph) < 30_000], ids=repr)
def test_spelling_does_not_change_the_id(case):
    assert identity(disguised(json.loads(case.graph), random.Random(case.name))) == prepare(case.graph).id


def merge_first_blocks(document):
    first, second = document["root"]["children"][0]["dataflow"], document["root"]["children"].pop(1)["dataflow"]
    first["nodes"] += [node | {"element_id": node["element_id"] + 10} for node in second["nodes"]]
    first["edges"] += [edge | {"src": edge["src"] + 10, "dst": edge["dst"] + 10} for edge in second["edges"]]


@pytest.mark.parametrize("reader", [g.copy("x[0]", "k"), g.copy("x[0]", "x[k]")], ids=["operand", "subset"])
@pytest.mark.parametrize("write_first", [True, False])
def test_element_ids_order_steps_that_share_a_variable_but_no_edge(reader, write_first):
    body = [g.copy("k", "1"), reader][:: 1 if write_first else -1]
    merge_first_blocks(document := g.document({"x": "*int64"}, {"k": "int64"}, *body))
    for _ in range(2):
        document["root"]["children"][0]["dataflow"]["nodes"].reverse()
        assert interpret(json.dumps(document).encode(), {"x": np.arange(2)})["x"][0] == write_first


def test_twin_nodes_are_ordered_by_how_their_results_are_used():
    local = {"u": "float64", "v": "float64"}
    body = [g.copy("u", "x[0]"), g.copy("v", "x[0]"), g.tasklet("x[1]", "fp_sub", "u", "v")]
    document = g.document({"x": "*float64"}, local, *body)
    merge_first_blocks(document)
    assert len({identity(disguised(document, random.Random(seed))) for seed in range(8)}) == 1


def test_meaning_and_public_names_change_the_id():
    def variant(array="x", dtype="float64", constant="2.0", name="f"):
        scale = g.tasklet(f"{array}[0]", "fp_mul", f"{array}[0]", constant)
        return identity(g.document({array: f"*{dtype}"}, {}, scale) | {"name": name})

    assert (
        len({variant(), variant(array="y"), variant(dtype="float32"), variant(constant="2.5"), variant(name="h")}) == 5
    )
