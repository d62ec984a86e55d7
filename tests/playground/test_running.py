import re
from pathlib import Path

import httpx
import ml_dtypes
import numpy as np
import pytest
from playwright.sync_api import expect

import graphkiln as gk
from tests.playground.actions import X, choose, curl, doubling, downloaded, drop, give, result, run, show, upload, visit
from tests.service.calls import npy
from tests.support.proxy import Proxy
from tests.support.servers import free_port, wait_until
from tests.support.small_models import Layer, make_model, two_regions

EXAMPLES = Path(__file__).parents[2] / "examples"
CORNERS = "boxes => boxes.map(box => [Math.round(box.x.baseVal.value), box.y.baseVal.value])"
SITE = """server {{
    listen 127.0.0.1:{port};
    location /tools/kiln/ {{ proxy_pass {url}/; proxy_set_header Host $http_host; }}
}}"""


@pytest.fixture
def prefixed(server, tmp_path):
    """The server's address behind a proxy, which answers nothing outside the prefix."""
    port = free_port()
    with Proxy(tmp_path, SITE.format(port=port, url=server.url)):
        wait_until((tmp_path / "nginx.pid").exists)  # it is written once the port is open
        yield f"http://127.0.0.1:{port}/tools/kiln/"


def test_an_array_outlasts_a_compile_and_an_old_result_is_marked(page, server, tmp_path):
    visit(page, server.url)
    upload(page, "g.json", doubling().encode())
    show(page, "Run")
    np.save(tmp_path / "x.npy", X)
    page.get_by_label("File for x").set_input_files(tmp_path / "x.npy")
    size, stale = page.get_by_label("R", exact=True), page.locator(".stale")
    expect(size).to_be_disabled()
    run(page, "with R=2")
    expect(stale).to_be_hidden()
    (tmp_path / "x.npy").write_bytes(b"changed")
    choose(page, "#math", "strict")
    expect(stale).to_be_visible()
    np.testing.assert_array_equal(result(page), 2 * X)

    page.get_by_role("button", name="Remove").click()
    size.fill("5")
    run(page, "with R=5")
    size.fill("6")
    expect(stale).to_be_visible()
    drop(page, "[data-array=x]", "notes.txt", b"{}")
    expect(page.locator("#notice")).to_contain_text("notes.txt is not a .npy file")
    drop(page, "main", "arrays.npz", b"PK\x03\x04")
    expect(page.locator("#notice")).to_contain_text("arrays.npz was not opened")
    expect(page.locator("#source")).to_have_value(doubling())


@pytest.mark.thorough
def test_an_array_of_another_dtype_can_be_converted(page, server):
    x = np.asfortranarray(np.float64([[1 + 2**-8, 1 + 3 * 2**-8, -np.pi], [np.nan, -np.inf, 1e-3]]).astype(">f4"))
    visit(page, server.url)
    upload(page, "g.json", doubling("BF16").encode())
    give(page, x)
    run(page, "the kernel takes bfloat16")
    page.get_by_role("button", name="Convert float32 to bfloat16").click()
    expect(page.locator(".fields")).to_contain_text("converted from float32")
    np.testing.assert_array_equal(result(page), 2 * np.float32(np.float32(x).astype(ml_dtypes.bfloat16)))


@pytest.mark.thorough
def test_cubes_and_dims_are_kept(page, server):
    visit(page, f"{server.url}/#scale")
    show(page, "Run")
    page.get_by_label("cubes").fill("2")
    drop(page, "main", "which.npy", npy(X))
    expect(page.locator("#notice")).to_contain_text("Drop which.npy on the row of its array")
    give(page, X[0], "which.npy", "[data-array=y]")
    choose(page, "#math", "strict")
    expect(page.get_by_label("cubes")).to_have_value("2")

    upload(page, "softmax.json", (EXAMPLES / "softmax.sdfg.json").read_bytes())
    page.fill("#options", "dim.x=_s0")
    expect(page.locator("#problems")).to_contain_text("They are dims.NAME=")
    page.fill("#options", "dims.x=_s0, _s1")
    expect(page).to_have_url(re.compile("options=dims"))
    page.reload()
    show(page, "curl")
    expect(page.locator("#output")).to_contain_text("dims.x=_s0%2C_s1")
    run(page, "with _s0=64, _s1=48.")


@pytest.mark.thorough
def test_a_model_of_100_megabytes_runs_after_a_reload(page, server, tmp_path):
    layer = Layer(width=5000)
    (tmp_path / "large.onnx").write_bytes(layer.file)
    visit(page, server.url)
    page.set_input_files("#file", tmp_path / "large.onnx")
    expect(page).to_have_url(re.compile("kept="))
    (tmp_path / "large.onnx").unlink()
    page.reload()
    expect(page.locator("#file-name")).to_have_text("large.onnx · 100.0 MB")
    expect(page.locator("#signature")).to_contain_text("25,005,000 numbers")
    give(page, layer.x[:1])
    np.testing.assert_array_equal(result(page), layer.y[:1])


@pytest.mark.thorough
def test_a_deep_model_is_one_column_in_the_order_of_its_run(page, server):
    nodes = [("Identity", ["x"], "s0")]
    for n in range(7):
        nodes += [("MatMul", [f"s{n}", "w"], f"p{n}"), ("Add", [f"p{n}", "x"], f"a{n}")]
        nodes += [("Softmax", [f"a{n}"], f"s{n + 1}")]
    model = make_model(nodes, [("x", "float32", ["batch", 64])], ["s7"], {"w": Layer().w})
    visit(page, server.url)
    upload(page, "deep.onnx", model.SerializeToString())
    expect(page.locator("#graph .title")).to_have_text(["x", *["MatMul, Add", "Softmax"] * 7, "s7"])
    expect(page.locator("#graph .edge")).to_have_count(21)
    lefts, tops = zip(*page.locator("#graph rect").evaluate_all(CORNERS), strict=True)
    assert len(set(lefts)) == 1 and list(tops) == sorted(set(tops))


@pytest.mark.thorough
def test_a_model_says_what_its_files_lack(page, server, tmp_path):
    visit(page, f"{server.url}/#classifier")
    downloaded(page, "Download")
    expect(page.locator("#notice")).to_contain_text("holds no weights")
    (tmp_path / "weights.data").write_bytes(bytes(8))
    page.set_input_files("#file", [EXAMPLES / "classifier.onnx", tmp_path / "weights.data"])
    expect(page.locator("#notice")).to_contain_text("external data")
    choose(page, "#target", "cuda-sm80")
    expect(page.locator("#artifact")).to_have_value("ptx")
    show(page, "C header")
    expect(page.locator("#output")).to_contain_text("A GPU kernel has no C header")


@pytest.mark.thorough
def test_a_size_that_is_a_sum_is_drawn_in_parentheses(page, server):
    pads = {"pads": np.int64([1, 0, 1, 0])}
    model = make_model([("Pad", ["x", "pads"], "y")], [("x", "float32", ["n", 64])], ["y"], pads)
    visit(page, server.url)
    upload(page, "padded.onnx", model.SerializeToString())
    expect(page.locator("#graph")).to_contain_text("(n + 2) x 64")


def test_a_model_from_its_regions_to_its_library_behind_a_proxy(page, prefixed, tmp_path):
    file, layer = two_regions().SerializeToString(), Layer()
    powers = np.exp(np.maximum(layer.x / 64 @ layer.w, 0))
    y = powers / powers.sum(1, keepdims=True)
    visit(page, prefixed)
    upload(page, "model.onnx", file)
    expect(page.locator("#signature .pairs")).to_have_text(["xfloat32[batch, 64]", "yfloat32[batch, 64]"])
    expect(page.locator("#graph .region .title")).to_have_text(["MatMul, Relu", "Softmax"])
    expect(page.locator("#output")).to_contain_text("tiles(")
    page.locator("#graph .region").last.click()
    expect(page.locator("#output")).to_contain_text("exp(")
    expect(page.locator("#output")).not_to_contain_text("tiles(")
    for tab, start in (("LLVM IR", r"^define hidden .*@region"), ("Assembly", r"^region\.\w+:")):
        show(page, tab)
        expect(page.locator("#output .line", has_text=re.compile(start))).to_have_count(1)

    give(page, layer.x / 64)
    np.testing.assert_allclose(result(page), y, rtol=1e-5)
    expect(page.locator("#graph .time")).to_have_text([re.compile(r"\d ms")] * 2)
    page.locator(".profile tr", has_text="MatMul, Relu").get_by_role("button").click()
    expect(page.locator("#output")).to_contain_text("tiles(")

    (tmp_path / "model.onnx").write_bytes(file)
    assert curl(page, tmp_path).returncode == 0
    (library,) = tmp_path.glob("*.so")
    page.select_option("#artifact", "weights")
    library.with_suffix(".weights.safetensors").write_bytes(downloaded(page, "Download").read_bytes())
    np.testing.assert_allclose(gk.load(library)(x=layer.x / 64)["y"], y, rtol=1e-5)
    docs = page.get_by_role("link", name="API").evaluate("link => link.href")
    assert docs == f"{prefixed}docs" and "Graphkiln API" in httpx.get(docs, trust_env=False).text
