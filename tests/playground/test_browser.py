import gzip
import json

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.playground.actions import curl, doubling, downloaded, give, paste, run, show, upload, visit, wait_for
from tests.support.cases import ROOT
from tests.support.servers import Server

MARKUP = '<img src=x onerror="alert(1)">'
SCRIPT = "</text><script>alert('\\n&amp;')"


def graph(op="Neg", dtype="FP32"):
    nodes = [{"id": 0, "op": "Input", "name": MARKUP, "dtype": dtype, "rows": "R", "cols": 3}]
    return json.dumps({"name": MARKUP, "nodes": [*nodes, {"id": 1, "op": op, "inputs": [0], "name": SCRIPT}]}, indent=1)


def test_every_example_is_drawn_and_runs(page, server):
    visit(page, f"{server.url}/#swiglu")
    formats = set()
    for example in server.http.get("/static/examples/index.json").json():
        page.select_option("#example", example["name"])
        expect(page.locator("#file-name")).to_have_text(example["file"])
        if example["name"] == "mistakes":
            expect(page.locator("#graph .faulty")).to_have_count(2)
            continue
        wait_for(page, "compiled")
        assert page.locator("#graph .edge").count() >= 2
        run(page)
        formats.add(page.locator("#graph-name").text_content().rpartition(" ")[2])
    assert formats == {"trace", "sdfg", "dace", "cubecl", "onnx"}


def test_loops_listings_and_stages(page, server):
    visit(page, f"{server.url}/#diffuse")
    for words in ("threads", "lanes", "serial: ", "The checked version"):
        expect(page.locator("#output")).to_contain_text(words)
    expect(page.locator("#graph .cluster")).to_have_count(1)
    expect(page.locator("#stages")).to_contain_text("optimize")
    page.get_by_role("tab", name="LLVM IR").click()
    expect(page.locator("#output")).to_contain_text("define ")
    page.select_option("#target", "x86-64-v3")
    wait_for(page, "compiled")
    page.get_by_role("tab", name="Assembly").click()
    expect(page.locator("#output")).to_contain_text("ymm")
    expect(page.locator("#output")).not_to_contain_text("zmm")
    page.select_option("#target", "cuda-sm80")
    page.get_by_role("tab", name="curl").click()
    expect(page.locator("#output")).to_contain_text("emit=ptx")


def test_names_with_html_stay_text_from_upload_to_result(page, server):
    visit(page, server.url)
    upload(page, f"{MARKUP}'.json.gz", gzip.compress(graph(dtype="FP16").encode()))
    assert page.locator("#graph text.title").all_text_contents().count(SCRIPT) == 1
    expect(page.locator("#graph-name")).to_contain_text(MARKUP)
    for tab in ("Loops", "curl"):
        page.get_by_role("tab", name=tab).click()
        expect(page.locator("#output")).to_contain_text("<img src=x onerror=")
    run(page)
    x = np.float16([[1, -2.5, np.inf], [6e-8, 0.25, np.nan]])
    give(page, x, f"{MARKUP}.npy")
    expect(page.get_by_label("R", exact=True)).to_have_value("2")
    run(page)
    expect(page.locator(".result td")).to_have_text(["-1.000", "2.500", "-Infinity", "-5.960e-8", "-0.2500", "NaN"])
    expect(page.locator(".result .name")).to_have_text(SCRIPT)
    np.testing.assert_array_equal(np.load(downloaded(page, "Save .npy")), -x, strict=True)
    assert page.locator("body script, main img").count() == 0


def test_errors_are_pinned_and_can_be_mended(page, server):
    visit(page, server.url)
    paste(page, graph(op=MARKUP), "failed")
    expect(page.locator("#problems li")).to_contain_text("/nodes/1/op")
    expect(page.locator("#backdrop .faulty")).to_contain_text('"op": "<img')
    expect(page.locator("#graph .faulty text.title")).to_have_text(MARKUP)
    page.locator("#graph .faulty").click()
    page.keyboard.type('"Exp"')  # over the selection, which is the faulty value
    wait_for(page, "compiled")
    assert page.input_value("#source") == graph(op="Exp")

    paste(page, '{"nodes": [\n{"id" 0}]}', "failed")
    expect(page.locator("#backdrop .faulty")).to_have_text('{"id" 0}]}')


def test_a_dropped_sdfg_has_its_faulty_block_drawn(page, server):
    text = gzip.decompress((ROOT / "sdfg/axpy/graph.json.gz").read_bytes()).decode()
    document = json.dumps(json.loads(text)).replace('"data": "x"', '"data": "nowhere"')
    visit(page, server.url)
    upload(page, "g.json", document.encode(), "failed")
    expect(page.locator("#graph .faulty text.title").first).to_have_text("nowhere")
    page.locator("#problems button").first.click()
    expect(page.locator("#backdrop .faulty").first).to_be_visible()


def test_with_a_key_curl_gives_the_library_that_is_downloaded(page, tmp_path):
    with Server(tmp_path, api_keys="sesame") as server:
        page.goto(f"{server.url}/#softmax")
        for key, note in (("wrong", "sent only to this server"), ("sesame", "doesn't know that key")):
            expect(page.locator("#key-note")).to_contain_text(note)
            page.fill("#key", key)
            page.keyboard.press("Enter")
        wait_for(page, "compiled")
        refusals = curl(page, tmp_path), curl(page, tmp_path, GRAPHKILN_API_KEY="wrong")
        assert "set it to your key" in refusals[0].stderr and "401" in refusals[1].stderr
        assert not list(tmp_path.glob("gk_*"))
        assert curl(page, tmp_path, GRAPHKILN_API_KEY="sesame").returncode == 0
        expect(page.locator("#output")).not_to_contain_text("sesame")
        (made,) = tmp_path.glob("gk_softmax_*.so")
        assert made.read_bytes() == downloaded(page, "Download").read_bytes()

        show(page, "Loops")
        server.stop()
        page.get_by_role("button", name="Download").click()
        expect(page.locator("#notice")).to_contain_text("The download failed. The server doesn't answer")
        expect(page.locator("#output")).to_contain_text("The graph became")


@pytest.mark.thorough
def test_a_misspelt_key_compiles_with_a_warning(page, server):
    visit(page, server.url)
    paste(page, doubling(key="scaler"))
    expect(page.locator("#status")).to_contain_text("with 1 warning")
    expect(page.locator("#problems")).to_contain_text('did you mean "scalar"?')
    paste(page, doubling())
    expect(page.locator("#problems li")).to_have_count(0)


@pytest.mark.thorough
def test_the_drawing_starts_at_its_top_and_the_panes_keep_their_height(page, server):
    page.set_viewport_size({"width": 1280, "height": 720})
    visit(page, server.url)
    expect(page.locator("#graph .input", has_text="update")).to_be_in_viewport(ratio=0.9)
    height = page.locator("main").bounding_box()["height"]
    paste(page, "{", "failed")
    assert page.locator("main").bounding_box()["height"] == height


def test_a_narrow_page_holds_still_and_works_by_keyboard(page, server):
    page.set_viewport_size({"width": 700, "height": 600})
    visit(page, server.url)
    paste(page, doubling().replace('"Mul', " " * 500 + '"Mull'), "failed")
    expect(page.locator("#graph .faulty")).to_have_count(1)
    assert page.evaluate("scrollY") == 0
    expect(page.locator("#source")).to_have_css("outline-style", "solid")
    page.locator("#source").evaluate("area => area.scrollTo(0, 0)")
    page.locator("#problems button").click()
    expect(page.locator("#backdrop .string", has_text="MullScalar")).to_be_in_viewport(ratio=0.9)

    page.get_by_role("tab", name="Loops").focus()
    for key, tab in (("ArrowRight", "LLVM IR"), ("End", "Run"), ("ArrowRight", "Loops"), ("ArrowLeft", "Run")):
        page.keyboard.press(key)
        expect(page.get_by_role("tab", name=tab, selected=True)).to_be_focused()
