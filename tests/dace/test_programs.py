"""What both DaCe versions make of our programs gives what NumPy does."""

import os
from pathlib import Path

import numpy as np
import pytest

from tests.dace import plain
from tests.dace.graphs import FOLDER, graph
from tests.gpu.running import run_graph
from tests.support.kernels import prepare, run_native

PROGRAMS = Path(__file__).parent / "programs.py"
SIZES = {"N": 11, "M": 7, "K": 4, "R": 3, "L": 9}
NAMES = [name for name, value in plain.load(PROGRAMS, SIZES).items() if getattr(value, "__module__", "") == "programs"]
CASES = [(name, version) for name in NAMES for version in (1, 2) if (FOLDER / f"{name}-{version}.sdfgz").exists()]
CHOSEN = CASES if os.environ.get("GRAPHKILN_ALL_CASES") else CASES[2::7]


def check(name, version, sizes, form=None):
    function = plain.load(PROGRAMS, sizes)[name]
    inputs, data = plain.arguments(function), graph(form or name, version)
    symbols = {a.name: sizes[a.name] for a in prepare(data).signature.arguments if a.name in sizes}
    got, want = run_native(data, inputs | symbols), plain.results(function, inputs)
    assert got.keys() <= want.keys()
    for key, values in want.items():
        plain.assert_agrees(key, got.get(key, inputs.get(key)), values)


@pytest.mark.parametrize(("name", "version"), CHOSEN)
def test_program(name, version):
    check(name, version, SIZES)


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize(("form", "name"), [("tiled", "relu"), ("unsimplified", "network")])
def test_other_stages(form, name, version):
    check(name, version, SIZES, form)


def test_complex_arguments_on_the_schedule_of_a_gpu():
    z = np.array([1 + 2j, 0.5 - 1j])
    got = run_graph(graph("scaled"), {"z": z, "s": 2j})
    np.testing.assert_allclose(got["z"], z * 2j)


def test_every_program_has_a_graph():
    assert {name for name, _ in CASES} == set(NAMES)


@pytest.mark.skipif(CHOSEN is not CASES, reason="set GRAPHKILN_ALL_CASES")
@pytest.mark.parametrize(("size", "columns"), [(1, 1), (32, 64), (75, 150)])
def test_systems_of_one_panel_and_of_several(size, columns):
    check("systems", 2, SIZES | {"N": size, "M": columns})


@pytest.mark.parametrize("version", [1, 2])
def test_a_tasklet_with_loops_and_conflicts(version):
    x = np.array([1.0, -7, 2, 4, -1])
    got = run_native(graph("tasklets", version), {"x": x, "out": x, "peak": np.zeros(1), "odd": np.array([10])})
    assert got["out"].tolist() == [-6, 3, 7, 6, 107]
    assert (got["peak"].item(), got["odd"].item()) == (-7, 12)


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize(("n", "trail"), [(0, 1), (1, 2), (4, 1212), (5, 21212)])
def test_a_loop_with_two_entrances(version, n, trail):
    assert run_native(graph("two_entrances", version), {"trail": np.zeros(1, int), "n": n})["trail"] == trail


@pytest.mark.parametrize("version", [1, 2])
def test_blas_nodes_with_strides_and_a_constant(version):
    a, b, c, y = (np.random.default_rng(0).random(shape) for shape in ((3, 5), (3, 2), (5, 2), 5))
    got = run_native(graph("blas", version), {"a": a, "b": b, "c": c, "y": y})
    np.testing.assert_allclose(got["c"], 2 * a.T @ b + 3 * c)
    np.testing.assert_allclose(got["y"], a.T @ [1, 2, 4] / 2 + y)
