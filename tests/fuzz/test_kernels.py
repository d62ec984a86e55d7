"""`python -m tests.fuzz SEED` shrinks a failure."""

import os
from dataclasses import replace

import numpy as np
import pytest

from graphkiln_compiler.ir import statements as s
from graphkiln_compiler.ir.expressions import Load, op
from graphkiln_compiler.ir.index import ONE, ZERO, index
from graphkiln_compiler.ir.types import F32, Buffer, Var
from graphkiln_compiler.ir.verifier import verify
from tests.fuzz.generator import Sample, generate
from tests.fuzz.judge import LEVELS, Setup, judge
from tests.fuzz.reference import Outcome, Reference
from tests.fuzz.shrink import shrink

ROUNDS = int(os.environ.get("GRAPHKILN_FUZZ_ROUNDS", "12"))
X = Buffer(F32, "x")


@pytest.mark.parametrize("target", LEVELS)
@pytest.mark.parametrize("seed", range(ROUNDS))
def test_each_pass_and_the_native_code_keep_a_random_kernels_meaning(seed, target):
    sample = generate(seed)
    verify(sample.kernel)
    assert judge(sample, Setup(target, eager=seed % 3 == 0)) is None


def verdict(body, got, math="strict"):
    reference = Reference(s.Kernel("k", (X,), body), {"x": np.float32([0.1, 0.2])}, math)
    objection = reference.objection(Outcome(fault="fault") if got is None else Outcome({"x": np.float32(got)}))
    return objection and objection[0]


def test_the_judge_allows_only_the_rounding_that_the_math_mode_does():
    body = (s.Store(X, ZERO, Load(X, ONE), "add"),)
    right = np.float32(0.1) + np.float32(0.2)
    near = np.nextafter(right, np.float32(1))
    assert verdict(body, [right, 0.2]) is None
    assert verdict(body, [near, 0.2], "fast") is None
    assert verdict(body, [near, 0.2]) == verdict(body, [0.3001, 0.2], "fast") == "wrong value"
    assert verdict(body, None) == "needless fault"


def test_the_judge_forgives_a_missed_fault_only_in_an_unused_value():
    outside = Load(X, index(2))
    assert verdict((s.Let(Var(F32), outside),), [0.1, 0.2]) is None
    assert verdict((s.Store(X, ZERO, outside),), [0, 0.2]) == "missed fault"
    assert verdict((s.Store(X, index(2), Load(X, ZERO)),), [0.1, 0.2]) == "missed fault"


def test_shrinking_keeps_only_what_the_failure_needs():
    x = Load(X, ZERO)
    loop = s.For(Var(), index(3), (s.Store(X, ZERO, x), s.Store(X, ONE, op("neg", op("exp", x)))))
    sample = Sample(s.Kernel("k", (X,), (loop, replace(loop, var=Var()))), "fast", [{"x": np.float32([1, 2])}])
    (store,) = shrink(sample, lambda other: "'exp'" in repr(other.kernel.body)).kernel.body
    assert store.value.name == "exp" and store.value.args[0].value == 1
