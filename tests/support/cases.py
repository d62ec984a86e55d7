"""Conformance cases: a folder with a graph, and either arrays to compare or the refusal to expect."""

import gzip
import json
from functools import cached_property
from pathlib import Path

import ml_dtypes
import numpy as np
import safetensors

ROOT = Path(__file__).parent.parent / "cases"
_DTYPES = {"BOOL": np.bool_, "BF16": ml_dtypes.bfloat16} | {
    f"{kind.upper()}{bits}": f"{kind}{bits // 8}" for kind in "fiu" for bits in (8, 16, 32, 64)
}


def load_arrays(data):
    """Writable arrays from safetensors bytes, bfloat16 included."""
    tensors = safetensors.deserialize(data)
    return {name: np.frombuffer(t["data"], _DTYPES[t["dtype"]]).reshape(t["shape"]).copy() for name, t in tensors}


def assert_close(name, got, want, rtol=0, atol=0):
    assert (got.dtype, got.shape) == (want.dtype, want.shape), name
    if want.dtype.kind in "biu":
        np.testing.assert_array_equal(got, want, err_msg=name)
    else:
        np.testing.assert_allclose(got.astype(np.float64), want.astype(np.float64), rtol, atol, err_msg=name)


class Case:
    def __init__(self, folder):
        self.folder = Path(folder)
        self.name = self.folder.name

    def __repr__(self):
        return self.name

    @cached_property
    def about(self):
        """The content of case.json."""
        return json.loads((self.folder / "case.json").read_text())

    @cached_property
    def graph(self):
        return gzip.decompress((self.folder / "graph.json.gz").read_bytes())

    @property
    def inputs(self):
        """Fresh arrays each time, with the symbols that the case says to send."""
        arrays = load_arrays((self.folder / "inputs.safetensors").read_bytes())
        symbols = self.about.get("send_symbols", [])
        return arrays | {symbol: np.array(self.about["symbols"][symbol], np.int64) for symbol in symbols}

    @property
    def expected(self):
        return load_arrays((self.folder / "expected.safetensors").read_bytes())

    @property
    def shapes(self):
        """The result shapes that the case says to send."""
        return {name: self.expected[name].shape for name in self.about.get("send_shapes", [])}

    def check(self, results):
        """Results that are not expected may only be inputs that came back unchanged."""
        expected, inputs = self.expected, self.inputs
        assert expected.keys() <= results.keys()
        for name, got in results.items():
            if name in expected:
                want = expected[name]
                if name in self.about.get("any_shape", []) and got.size == want.size:
                    got = got.reshape(want.shape)
                assert_close(name, got, want, self.about["rtol"], self.about["atol"])
            elif name in inputs:
                assert_close(name, np.asarray(got), inputs[name])

    def check_refusal(self, text):
        for word in self.about["mentions"]:
            assert word.lower() in text.lower()


def cases(kind):
    """Every case of tests/cases/KIND, for `pytest.mark.parametrize(..., ids=repr)`."""
    found = [Case(path.parent) for path in sorted((ROOT / kind).glob("*/case.json"))]
    assert found, f"no cases in {kind}"
    return found
