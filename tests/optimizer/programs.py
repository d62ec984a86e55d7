"""NumPy programs through real docc, and questions about the loops that they become."""

import numpy as np

from graphkiln_compiler.ir.rewrite import walk
from graphkiln_compiler.ir.statements import Alloc, Check, For, MatMul
from tests.sdfg.producer import export
from tests.support.kernels import optimized, run_native


def uniform(*shape, dtype=np.float64, low=0.5):
    return np.random.default_rng(shape).uniform(low, 1.5, shape).astype(dtype)


class Program:
    def __init__(self, source, math="fast", **inputs):
        self.inputs, self.math = inputs, math
        self.graph, self.function = export(source, inputs)
        self.kernel = optimized(self.graph, math=math)
        self.statements = list(walk(self.kernel.body))

    def run(self, limits=None, **changed):
        return run_native(self.graph, self.inputs | changed, math=self.math, **(limits or {}))

    def check(self, rtol=1e-9, **limits):
        """Compares native code with NumPy."""
        arguments = {name: np.copy(x) if isinstance(x, np.ndarray) else x for name, x in self.inputs.items()}
        returned = self.function(**arguments)
        returned = () if returned is None else returned if isinstance(returned, tuple) else (returned,)
        expected = arguments | {f"_docc_ret_{number}": value for number, value in enumerate(returned)}
        results = self.run(limits)
        assert results
        for name, got in results.items():
            np.testing.assert_allclose(got, expected[name], rtol, atol=rtol)

    def all(self, kind):
        return [s for s in self.statements if isinstance(s, kind)]

    @property
    def widest_temporary(self):
        """In how many sizes the largest temporary grows: 0 for a scalar, 1 for a row."""
        return max((len(term) for s in self.all(Alloc) for term in s.extent.terms), default=0)

    @property
    def checks(self):
        return len(self.all(Check))

    @property
    def products(self):
        return len(self.all(MatMul))

    @property
    def threaded(self):
        return [s for s in self.all(For) if s.schedule.work is not None]

    @property
    def vectorized(self):
        return [s for s in self.all(For) if s.schedule.lanes > 1]
