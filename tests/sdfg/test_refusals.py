"""Bad graphs get each of their problems, and no JSON gets anything but a kernel or a GraphError."""

import json
import os
import random

import numpy as np
import pytest

from graphkiln_compiler.errors import GraphError
from graphkiln_compiler.frontends.sdfg import translate
from graphkiln_compiler.ir.verifier import verify
from graphkiln_compiler.options import Limits, Options
from tests.sdfg import graphs as g
from tests.sdfg.producer import export
from tests.support.cases import cases

ROUNDS = int(os.environ.get("GRAPHKILN_FUZZ_ROUNDS", "8"))
SMALL = [case for case in cases("sdfg") if len(case.graph) < 60_000]
ODD_VALUES = [None, True, 0, -1, 1, 2, 5, 14, 10**400, 1e308, float("nan"), "", "0", "1", "-1", "\ud800", [], {}, [[]]]
ODD_VALUES += ["_s0", "_s0**64", "2**64", "idiv(1, 0)", "0.5", "True", "(" * 999, "9" * 5000, "void", "ref", "deref"]


def plain(*body, **local):
    return g.document({"x": "*float64"}, {"i": "int64"} | local, *body)


def test_each_problem_comes_with_its_pointer_and_source_line():
    source = "def f(x):\n    y = np.exp(x)\n    for i in range(3):\n        y[i] = x[i] + 1.0\n    return np.sum(y)"
    document = json.loads(export(source, {"x": np.ones(5)})[0])
    wanted = {}
    for number, child in enumerate(document["root"]["children"]):
        if child["type"] == "for":
            child["condition"] = "(i < nowhere)"
            wanted[f"/root/children/{number}/condition"] = "'nowhere' is not declared"
        for position, node in enumerate(child.get("dataflow", {}).get("nodes", [])):
            if node.get("code") == "ml::Sum":
                node["axes"] = [3]
                wanted[f"/root/children/{number}/dataflow/nodes/{position}"] = "axis 3 is outside"
    problems = g.refusal(document).problems
    assert [problem.pointer for problem in problems] == list(wanted)
    assert all(wanted[problem.pointer] in problem.message for problem in problems)
    assert problems[0].source == "model.py:4"


def _from_2025():
    document = plain(g.copy("x[0]", "1.0"))
    document["root"]["children"][0]["dataflow"]["edges"][0] |= {"begin_subset": [], "end_subset": []}
    return document


def _with_container(**fields):
    document = plain()
    document["containers"]["i"] |= fields
    return document


@pytest.mark.parametrize(
    ("document", "words"),
    [
        (g.document({"p": "*Point"}, {}, structures={"Point": ["float64"]}), "structure 'Point'"),
        (_with_container(primitive_type=6), "int128"),
        (_with_container(primitive_type=16), "x87"),
        (_with_container(storage_type={"value": "NV_Shared"}), "NV_Shared"),
        (_with_container(initializer="3"), "initializer"),
        (plain(g.library("CUDAOffloading", {})), "CUDAOffloading"),
        (plain(g.library("CMath", {}, function_stem="frexp", primitive_type=15)), "frexp"),
        (plain(g.assign("i", "sizeof(i)")), "sizeof"),
        (plain({"type": "return", "data": "i"}), "returning a value"),
        (_from_2025(), "September 2025"),
        (plain(g.assign("i", "idiv(" * 15 + "i" + ", 3)**30" * 15)), "when multiplied out"),
        (plain(g.assign("i", "(" * 60 + "1" + ")" * 60)), "nests more than"),
    ],
)
def test_what_is_not_supported_is_named(document, words):
    error = g.refusal(document)
    assert (error.code, words in str(error)) == ("unsupported", True)


def test_a_structure_that_contains_itself():
    assert "contains itself" in str(g.refusal(g.document({}, {"s": "S"}, structures={"S": ["[2]S"]})))


@pytest.mark.parametrize("wrap", [lambda body: g.count("i", "2", body), lambda body: g.sequence([body])])
def test_deep_nesting_is_too_large(wrap):
    body = g.jump("return")
    for _ in range(5000):
        body = wrap(body)
    with pytest.raises(GraphError) as caught:
        translate(plain() | {"root": g.sequence([body])}, Options(), Limits())
    assert caught.value.code == "too-large"


def test_too_many_nodes():
    with pytest.raises(GraphError, match="more than 10 "):
        translate(plain(*[g.copy("x[0]", "1.0")] * 11), Options(), Limits(nodes=10))


def _places(value):
    """Every (container, key) that has a bearing on the graph's meaning."""
    for key in list(value) if isinstance(value, dict) else range(len(value)):
        if key not in ("debug_info", "storage_type", "alignment", "initializer", "schedule_type"):
            yield value, key
            if isinstance(value[key], dict | list):
                yield from _places(value[key])


def mutate(document, rng):
    places = list(_places(document))
    for _ in range(rng.choice([1, 1, 2, 3])):
        holder, key = rng.choice(places)
        alike = [other[k] for other, k in places if k == key and _holds(other, k)]
        roll = rng.random()
        if not _holds(holder, key):
            continue
        if roll < 0.15:
            del holder[key]
        else:
            holder[key] = json.loads(json.dumps(rng.choice(ODD_VALUES if roll < 0.5 else alike)))


def _holds(holder, key):
    return key in holder if isinstance(holder, dict) else key < len(holder)


@pytest.mark.parametrize("seed", range(ROUNDS))
def test_mutated_graphs_are_refused_or_translated(seed):
    rng = random.Random(seed)
    for case in rng.sample(SMALL, 25):
        mutate(document := json.loads(case.graph), rng)
        try:
            verify(translate(document, Options(), Limits())[0])
        except GraphError as error:
            assert error.code in ("invalid-graph", "unsupported", "too-large")
