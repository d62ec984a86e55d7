"""What exporters write around sizes and control flow, compiled once and run at several sizes."""

import numpy as np
import pytest

from graphkiln_compiler.errors import ArgumentError, UserError
from graphkiln_compiler.graph.sizes import describe
from tests.onnx import oracles
from tests.support.models import Compiled, model_of, prepare, run_model

NUMBERS = {"zero": 0, "one": 1, "two": 2, "seven": 7, "zeros": [0], "ones": [1], "rest": [-1], "yes": True}
NUMBERS |= {"half": np.float32(0.5), "halves": np.float32([1, 1.5])}
NUMBERS |= {"first32": np.int32([0]), "rest32": np.int32([2, 3])}
SIZES = "shape = Shape(x)  h = Gather(shape, zero)  w = Gather(shape, one)"
SQUEEZE = """single = Equal(w, one)
    y = If(single) <then_branch = t () => (float[] a) { a = Squeeze(x, ones) },
                    else_branch = e () => (float[] b) { b = Identity(x) }>"""
IDIOMS = {
    "a size scaled in floats": """real = Cast<to=1>(shape)  scaled = Mul(real, halves)  whole = Floor(scaled)
        sizes = Cast<to=7>(whole)  y = Resize(x, "", "", sizes)""",
    "padding up to a multiple": """over = Mod(w, seven)  short = Sub(seven, over)  more = Mod(short, seven)
        last = Unsqueeze(more, zeros)  pads = Concat<axis=0>(zeros, zeros, zeros, last)  y = Pad(x, pads)""",
    "a quotient that may be negative": """less = Sub(w, seven)  q = Div(less, two)  r = Mod(less, two)
        n = Add(q, r)  real = Cast<to=1>(n)  y = Mul(x, real)""",
    "shapes in int32": """narrow = Cast<to=6>(shape)  rows = Gather(narrow, first32)
        both = Concat<axis=0>(rows, rest32)  wide = Cast<to=7>(both)  y = ConstantOfShape(wide)""",
    "a range between two sizes": "r = Range(h, w, two)  y = Cast<to=1>(r)",
    "a range that falls": "step = Neg(two)  r = Range(w, h, step)  y = Cast<to=1>(r)",
    "a range of floats": "a = Cast<to=1>(h)  b = Cast<to=1>(w)  y = Range(a, b, half)",
    "a branch on a size": """wide = Less(h, w)
        y = If(wide) <then_branch = t () => (float[] a) { a = Neg(x) },
                      else_branch = e () => (float[] b) { b = Exp(x) }>""",
    "a loop over rows": """start = ReduceSum<keepdims=0>(x, zeros)
        last, rows = Loop(h, yes, start) <body = b (int64 i, bool on, float[] total) => (bool go, float[] t,
            float[] o) { go = Identity(on)  row = Gather(x, i)  t = Add(total, row)  o = Mul(t, row) }>
        y = Add(rows, last)""",
    "a loop that ends on data": """y = Loop(w, yes, x) <body = b (int64 i, bool on, float[] a) => (bool go, float[] n) {
            n = Mul(a, half)  size = ReduceL1<keepdims=0>(n)  go = Greater(size, half) }>""",
    "a short loop whose state grows": """y = Loop(two, yes, x) <body = b (int64 i, bool on, float[] a)
            => (bool go, float[] n) { go = Identity(on)  n = Concat<axis=1>(a, x) }>""",
    "a scan backwards along columns": """start = ReduceSum<keepdims=0>(x, ones)
        last, y = Scan(start, x) <num_scan_inputs=1, scan_input_axes=[1], scan_input_directions=[1],
            scan_output_axes=[-1], scan_output_directions=[1],
            body = b (float[] a, float[] column) => (float[] n, float[] o) { n = Sub(a, column)  o = Abs(n) }>""",
}


def model(nodes, shape="H, W"):
    return model_of(f"g (float[{shape}] x) => (float[] y) {{ {SIZES} {nodes} }}", **NUMBERS)


def data(*shape):
    return {"x": np.random.default_rng(0).normal(size=shape).astype("f")}


@pytest.mark.parametrize("name", IDIOMS)
def test_one_compile_serves_every_size(name):
    compiled = Compiled(model(IDIOMS[name]))
    for shape in [(1, 2), (3, 14), (9, 4)]:
        assert oracles.check(compiled(data(*shape)), model(IDIOMS[name]), data(*shape))
    assert np.isfinite(compiled(data(0, 3))["y"]).all()


def test_a_size_that_is_padded_to_a_multiple_has_a_short_formula():
    (result,) = prepare(model(IDIOMS["padding up to a multiple"])).source.results.values()
    assert describe(*result.shape) == "H, 7*div(W + 6, 7)"


def test_a_squeeze_behind_a_branch_on_its_size():
    compiled = Compiled(model(SQUEEZE))
    assert compiled(data(3, 2))["y"].shape == (3, 2)
    with pytest.raises(ArgumentError, match=r"dims\.NAME.*but W is 1"):
        compiled(data(3, 1))
    assert Compiled(model(SQUEEZE), dims={"x": ("H", "1")})(data(3, 1))["y"].shape == (3,)


def test_a_flag_that_chooses_between_shapes_is_built_in():
    text = SQUEEZE.partition("\n")[2]
    flagged = model_of(f"g (float[H, 1] x, bool[1] single) => (float[] y) {{ {text} }}", **NUMBERS)
    with pytest.raises(UserError, match=r"value\.single"):
        prepare(flagged)
    shapes = [run_model(flagged, data(3, 1) | {"single": np.array([flag])})["y"].shape for flag in (True, False)]
    assert shapes == [(3,), (3, 1)]


def test_a_computed_size_of_zero_is_zero_unless_onnx_reads_it_otherwise():
    swap = "a = Unsqueeze(w, zeros)  b = Unsqueeze(h, zeros)  s = Concat<axis=0>(a, {})  y = Reshape(x, s)"
    assert Compiled(model(swap.format("b")))(data(3, 0))["y"].shape == (0, 3)
    with pytest.raises(ArgumentError, match="a computed size may not be 0"):
        Compiled(model(swap.format("rest")))(data(3, 0))


def test_a_size_with_no_formula_asks_for_fixed_sizes():
    nodes = "real = Cast<to=1>(shape)  root = Sqrt(real)  s = Cast<to=7>(root)  y = ConstantOfShape(s)"
    with pytest.raises(UserError, match=r"ConstantOfShape \(node 6\).*dims\.NAME"):
        prepare(model(nodes))
    assert Compiled(model(nodes), dims={"x": ("9", "17")})(data(9, 17))["y"].shape == (3, 4)


def test_a_loop_that_collects_until_data_ends_it_is_refused():
    nodes = """y = Loop(h, yes) <body = b (int64 i, bool on) => (bool go, float[] row) {
        row = Gather(x, i)  size = ReduceL1<keepdims=0>(row)  go = Greater(size, half) }>"""
    with pytest.raises(UserError, match=r"Loop \(node 3\).*depends on data"):
        prepare(model(nodes))


def test_a_local_function_takes_attributes_and_defaults():
    text = """g (float[N] x) => (float[] y) { a = local.leak(x)  y = local.leak<slope=3.0>(a) }
        <domain: "local", opset_import: ["": 21]>
        leak <slope: float = 0.5> (a) => (b) { b = LeakyRelu<alpha: float = @slope>(a) }"""
    assert run_model(model_of(text), {"x": np.float32([-2, 2])})["y"].tolist() == [-3, 2]


def test_the_weights_of_a_recurrence_are_packed_once():
    text = "g (float[T, B, 8] x) => (float[] y) { y = LSTM<hidden_size=8>(x, w, r) }"
    compiled = Compiled(model_of(text, w=np.ones((1, 32, 8), "f"), r=np.ones((1, 32, 8), "f")))
    packed = {a["name"] for a in compiled.built.manifest["arguments"] if a.get("prepared")}
    assert packed == {"w", "r"}
    assert compiled({"x": np.ones((0, 2, 8), "f")})["y"].shape == (0, 1, 2, 8)
