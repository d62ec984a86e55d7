"""Pointers that only the run can resolve, and those that must never reach memory."""

import numpy as np
import pytest

from graphkiln_compiler.ir.printer import show
from graphkiln_compiler.ir.statements import Fault
from tests.sdfg import graphs as g
from tests.support.kernels import prepare, run_native

ARGUMENTS = {"x": "*float64", "y": "*float64", "n": "int64"}
LOCALS = {"p": "*float64", "q": "*float64", "t": "*float64", "i": "int64", "v": "float64"}


def build(*body, structures=None, **local):
    return g.graph(ARGUMENTS, LOCALS | local, *body, structures=structures)


def inputs(n):
    return {"x": np.array([1.0, 2, 3, 4]), "y": np.array([10.0, 20, 30, 40]), "n": n}


def test_pointers_swapped_in_a_loop():
    swap = [g.refer("t", "p[0]"), g.refer("p", "q[0]"), g.refer("q", "t[0]")]
    step = g.tasklet("q[0]", "fp_add", "p[0]", "q[1]")
    results = g.run(build(g.refer("p", "x[0]"), g.refer("q", "y[0]"), g.count("i", "n", step, *swap)), inputs(3))
    assert (results["x"][0], results["y"][0]) == (23, 43)


@pytest.mark.parametrize(("n", "want"), [(0, 3), (1, 20)])
def test_pointer_set_under_a_branch(n, want):
    choose = g.branches(("(0 < n)", [g.refer("p", "y[1]")]), ("(n <= 0)", [g.refer("p", "x[2]")]))
    assert g.run(build(choose, g.copy("x[0]", "p[0]")), inputs(n))["x"][0] == want


def test_a_moving_pointer_needs_no_alias_and_stays_in_bounds():
    walk = g.count("i", "n", g.tasklet("y[0]", "fp_add", "y[0]", "p[0]"), g.refer("p", "p[1]"))
    text = build(g.refer("p", "x[0]"), walk)
    assert "alias" not in show(prepare(text).kernel)
    assert g.run(text, inputs(4))["y"][0] == 20
    fault = g.fault(text, inputs(5))
    assert (fault.fault, fault.array, fault.index, fault.extent) == (Fault.OUT_OF_BOUNDS, "x", 4, 4)


@pytest.mark.parametrize("n", [-1, 4, 2**61, -(2**63)])
def test_an_offset_out_of_range_is_a_fault(n):
    assert g.fault(build(g.refer("p", "x[n]"), g.copy("y[0]", "p[0]")), inputs(n)).fault == Fault.OUT_OF_BOUNDS


def test_memory_from_earlier_turns_stays_alive():
    first = [g.malloc("p", 8), g.malloc("q", 8), g.copy("p[0]", "0.0"), g.copy("q[0]", "1.0")]
    turn = [g.malloc("t", 8), g.tasklet("t[0]", "fp_add", "p[0]", "q[0]"), g.free("p")]
    fibonacci = g.count("i", "n", *turn, g.refer("p", "q[0]"), g.refer("q", "t[0]"))
    assert g.run(build(*first, fibonacci, g.copy("x[0]", "q[0]")), inputs(20))["x"][0] == 10946


@pytest.mark.parametrize("kept", [False, True])
def test_a_malloc_in_a_loop_does_not_pile_up(kept):
    turn = [g.malloc("p", "8000*(1 + imod(i, 3))"), g.copy("p[imod(i, 999)]", "i"), g.copy("x[0]", "p[imod(i, 999)]")]
    text = build(g.count("i", "n", *turn), *[g.copy("x[1]", "p[imod(-1 + n, 999)]")] * kept)
    assert list(run_native(text, inputs(5000), memory_limit=1 << 20)["x"][:2]) == [4999, 4999 if kept else 2]


def test_fresh_memory_is_zero_on_every_turn():
    turn = [g.malloc("p", 32), g.tasklet("p[1]", "fp_add", "p[1]", "1.0"), g.copy("x[i]", "p[1]")]
    assert list(g.run(build(g.count("i", "n", *turn)), inputs(4))["x"]) == [1] * 4


def test_use_after_free_is_refused_where_it_is_certain():
    error = g.refusal(build(g.malloc("p", 8), g.refer("q", "p[0]"), g.free("p"), g.copy("x[0]", "q[0]")))
    assert "'q' is used after its memory was freed" in str(error)


def test_use_after_a_conditional_free_is_a_fault():
    text = build(g.malloc("p", 8), g.copy("p[0]", "7.0"), g.when("(0 < n)", g.free("p")), g.copy("x[0]", "p[0]"))
    assert g.run(text, inputs(0))["x"][0] == 7
    assert g.fault(text, inputs(1)).fault == Fault.OUT_OF_BOUNDS


def test_memory_freed_in_the_previous_turn_is_not_mistaken_for_new():
    turn = [g.malloc("p", 8), g.when("(0 < i)", g.copy("x[0]", "q[0]")), g.refer("q", "p[0]"), g.free("p")]
    assert g.fault(build(g.count("i", "n", *turn)), inputs(2)).fault == Fault.OUT_OF_BOUNDS


def test_a_pointer_that_was_never_set():
    assert "'p' is used but never set" in str(g.refusal(build(g.copy("x[0]", "p[0]"))))
    text = build(g.when("(0 < n)", g.refer("p", "y[0]")), g.copy("x[0]", "p[0]"))
    assert g.run(text, inputs(1))["x"][0] == 10
    assert g.fault(text, inputs(0)).fault == Fault.OUT_OF_BOUNDS


def test_a_table_of_pointers():
    fill = [g.malloc("table", 24), g.refer("p", "y[2]"), g.store_pointer("table[0]", "x")]
    fetch = [g.store_pointer("table[1]", "p"), g.load_pointer("q", "table[n]"), g.copy("x[0]", "q[1]")]
    text = build(*fill, *fetch, table="**float64")
    assert [g.run(text, inputs(n))["x"][0] for n in (0, 1)] == [2, 40]
    assert {g.fault(text, inputs(n)).fault for n in (2, 3)} == {Fault.OUT_OF_BOUNDS}


def test_structures_on_the_heap_have_their_size_in_c():
    structures = {"S": ["int8", "[2]float64", "int32"]}
    text = build(
        g.malloc("s", 64),
        g.library("Memset", {"_ptr": "s"}, value="0", num="64"),
        g.copy("s[0, 1, 1]", "x[1]"),
        g.copy("s[0, 0]", "300"),
        g.refer("r", "s[1]"),
        g.library("Memcpy", {"_dst": "r", "_src": "s"}, count="32"),
        g.tasklet("y[0]", "fp_add", "s[n, 1, 1]", "s[n, 0]"),
        structures=structures,
        s="*S",
        r="*S",
    )
    assert g.run(text, inputs(1))["y"][0] == 2 + 44
    assert g.fault(text, inputs(2)).fault == Fault.OUT_OF_BOUNDS


def test_a_scalar_changes_through_its_address():
    body = [g.copy("v", "1.0"), g.refer("p", "v"), g.copy("p[0]", "5.0"), g.copy("x[0]", "v")]
    assert g.run(build(*body), inputs(0))["x"][0] == 5


def test_a_loop_bound_changes_through_its_address():
    turn = [g.tasklet("k[0]", "int_sub", "k[0]", "1"), g.copy("x[i]", "0.0")]
    assert list(g.run(build(g.refer("k", "n"), g.count("i", "n", *turn), k="*int64"), inputs(4))["x"]) == [0, 0, 3, 4]


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ([g.refer("k", "x[0]"), g.copy("y[0]", "k[0]")], "cannot be reinterpreted as int64"),
        ([g.copy("p", "n"), g.copy("y[0]", "p[0]")], "never set"),
        ([g.refer("p", "n[0]", "*float64")], "cannot be taken"),
        ([g.refer("p", "4096")], "a pointer made from a number"),
        ([g.copy("i", "x")], "does not address one number"),
        ([g.malloc("k", 8), g.load_pointer("p", "k[0]")], "of which no pointer can be made"),
        ([g.malloc("k", 8), g.refer("table", "k[0]"), g.load_pointer("p", "table[0]")], "reinterpreted as pointer"),
        ([g.malloc("table", 8), g.library("Memset", {"_ptr": "table"}, value="65", num="8")], "only to zero"),
        ([g.malloc("table", 8), g.library("Memcpy", {"_dst": "table", "_src": "x"}, count="8")], "reinterpreted"),
        ([g.free("x"), g.copy("y[0]", "1.0")], "does not point to memory from a Malloc"),
        ([g.malloc("table", 80), g.count("i", "n", g.malloc("p", 8), g.store_pointer("table[i]", "p"))], "piles up"),
    ],
)
def test_pointers_are_never_made_from_numbers_or_bytes(body, words):
    assert words in str(g.refusal(build(*body, k="*int64", table="**float64")))


def test_a_type_that_only_the_run_can_tell():
    choose = [g.malloc("k", 8), g.refer("p", "y[0]"), g.when("(0 < n)", g.refer("p", "k[0]"))]
    text = build(*choose, g.copy("x[0]", "p[0]"), k="*int64")
    assert g.run(text, inputs(0))["x"][0] == 10
    assert g.fault(text, inputs(1)).fault == Fault.OUT_OF_BOUNDS


def test_memset_and_memcpy_work_in_bytes():
    text = g.graph(
        {"x": "*int32", "y": "*float32", "n": "int64"},
        {"p": "*int32"},
        g.library("Memset", {"_ptr": "x"}, value="63", num="n"),
        g.refer("p", "x[1]"),
        g.library("Memcpy", {"_dst": "p", "_src": "x"}, count="12"),
        g.library("Memcpy", {"_dst": "y", "_src": "x"}, count="16"),
    )
    arrays = {"x": np.arange(4, dtype=np.int32), "y": np.zeros(4, np.float32)}
    assert list(g.run(text, arrays | {"n": 4})["y"].view(np.int32)) == [0x3F3F3F3F, 0x3F3F3F3F, 1, 2]
    assert g.fault(text, arrays | {"n": 6}).fault == Fault.INVALID_ARGUMENTS
