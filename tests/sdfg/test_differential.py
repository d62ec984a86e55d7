"""Random NumPy programs go through docc; native code, the interpreter and NumPy must agree."""

import os

import numpy as np
import pytest

from graphkiln_compiler.errors import ArgumentError
from tests.sdfg import programs
from tests.sdfg.producer import export
from tests.support.kernels import interpret, run_native


@pytest.mark.parametrize("seed", range(int(os.environ.get("GRAPHKILN_FUZZ_ROUNDS", "8"))))
def test_random_program(seed):
    source, rng, expand = programs.Program(seed).source, np.random.default_rng(seed), seed % 3 == 2
    text, function = export(source, programs.inputs(rng, 5, 7, 3), expand)
    sizes = rng.choice(range(3, 24), 3, replace=False)
    inputs = programs.inputs(rng, *sizes)
    want = programs.expected(function, inputs)
    try:
        reference = interpret(text, inputs)
    except ArgumentError as error:
        # Expanded, `b[0, :]` looks just like a vector that was uploaded with an axis too many.
        assert expand and "as one row" in str(error)
        inputs |= {f"_s{number}": size for number, size in enumerate(sizes)}
        reference = interpret(text, inputs)
    native = run_native(text, inputs)
    assert "_docc_ret_0" in reference
    for name, value in want.items():
        got = reference.get(name, inputs.get(name))
        if expand:  # docc's expansion leaves results only their element counts
            got = np.reshape(got, np.shape(value))
        np.testing.assert_allclose(got, value, 1e-9, 1e-9, err_msg=f"{name} of\n{source}", strict=True)
        if name in reference:
            np.testing.assert_allclose(native[name], reference[name], 1e-9, 1e-9, err_msg=f"{name} of\n{source}")
