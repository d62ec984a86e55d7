"""Random NumPy programs go through docc; native code, the interpreter and NumPy must agree."""

import os

import numpy as np
import pytest

from tests.sdfg import programs
from tests.sdfg.producer import export
from tests.support.kernels import interpret, run_native


@pytest.mark.parametrize("seed", range(int(os.environ.get("GRAPHKILN_FUZZ_ROUNDS", "8"))))
def test_random_program(seed):
    source, rng, expand = programs.Program(seed).source, np.random.default_rng(seed), seed % 3 == 2
    text, function = export(source, programs.inputs(rng, 5, 7, 3), expand)
    inputs = programs.inputs(rng, *rng.choice(range(3, 24), 3, replace=False))
    want, reference, native = programs.expected(function, inputs), interpret(text, inputs), run_native(text, inputs)
    assert "_docc_ret_0" in reference
    for name, value in want.items():
        got = reference.get(name, inputs.get(name))
        if expand:  # docc's expansion leaves results only their element counts
            got = np.reshape(got, np.shape(value))
        np.testing.assert_allclose(got, value, 1e-9, 1e-9, err_msg=f"{name} of\n{source}", strict=True)
        if name in reference:
            np.testing.assert_allclose(native[name], reference[name], 1e-9, 1e-9, err_msg=f"{name} of\n{source}")
