"""The benchmark graphs, their arguments, and the results that every contestant must give."""

import gzip
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np

from benchmarks.programs import sdfg_numpy, trace_numpy

_GRAPHS = Path(__file__).parent / "graphs"
_TRACE_DTYPES = {"FP32": np.float32, "BF16": ml_dtypes.bfloat16}
# Relative to an element's size plus the array's typical size, since sums cancel.
_TOLERANCES = {"float64": 1e-10, "float32": 1e-4, "bfloat16": 1e-2}


class WrongResult(Exception):
    pass


@dataclass(frozen=True)
class Case:
    suite: str
    name: str

    def __str__(self) -> str:
        return f"{self.suite}/{self.name}"

    def graph(self) -> bytes:
        if self.suite == "trace":
            return (_GRAPHS / f"{self}.json").read_bytes()
        return gzip.decompress((_GRAPHS / f"{self}.json.gz").read_bytes())

    def numpy_function(self) -> Callable[..., Any]:
        function: Callable[..., Any] = getattr(trace_numpy if self.suite == "trace" else sdfg_numpy, self.name)
        return function

    def arguments(self) -> dict[str, Any]:
        """Fresh, and in call order."""
        if self.suite == "sdfg":
            return sdfg_numpy.CASES[self.name][1]()
        rng = np.random.default_rng(0)
        return {
            node["name"]: rng.standard_normal((node["rows"], node["cols"]), np.float32).astype(
                _TRACE_DTYPES[node["dtype"]], copy=False
            )
            for node in json.loads(self.graph())["nodes"]
            if node["op"] == "Input"
        }

    def outcome(self, returned: Any, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """All that one call leaves behind, under the graph's names: its results, and its arrays as they now are."""
        # Where the function returns nothing, docc returns a meaningless number.
        results = returned if isinstance(returned, tuple) else (returned,) if isinstance(returned, np.ndarray) else ()
        named = {"y" if self.suite == "trace" else f"_docc_ret_{i}": result for i, result in enumerate(results)}
        return named | {name: value for name, value in arguments.items() if isinstance(value, np.ndarray)}

    def expected(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """The outcome in float64."""
        wide = {name: _widened(value) for name, value in arguments.items()}
        return self.outcome(self.numpy_function()(*wide.values()), wide)


def _widened(value: Any) -> Any:
    if not isinstance(value, np.ndarray):
        return value
    return value.astype(np.float64 if value.dtype.name in _TOLERANCES else value.dtype)


def check(outcome: Mapping[str, Any], expected: Mapping[str, Any]) -> None:
    if outcome.keys() != expected.keys():
        raise WrongResult(f"it gave {sorted(outcome)}, not {sorted(expected)}")
    # By the coarsest array, arguments included: Numba widens float32 results without making them more exact.
    tolerance = max(_TOLERANCES.get(array.dtype.name, 0) for array in outcome.values())
    for name, wanted in expected.items():
        got = np.asarray(outcome[name])
        if got.shape != wanted.shape:
            raise WrongResult(f"{name} has the shape {got.shape}, not {wanted.shape}")
        if np.array_equal(got, wanted):
            continue
        sizes, errors = np.abs(wanted), np.abs(got.astype(wanted.dtype) - wanted)
        if not np.all(errors <= tolerance * (sizes + sizes.mean())):
            raise WrongResult(f"{name} is off by up to {errors.max():.3g}")


CASES = {
    str(case): case
    for suite in ("trace", "sdfg")
    for case in (Case(suite, path.name.split(".")[0]) for path in sorted((_GRAPHS / suite).glob("*.json*")))
}
