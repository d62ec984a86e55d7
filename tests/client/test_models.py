"""ONNX models through the client, the command line and ONNX's backend interface."""

import gzip
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal
from typer.testing import CliRunner

import graphkiln as gk
from graphkiln.cli import app
from tests.support.servers import Server
from tests.support.small_models import ODD_INPUTS, Layer, make_model, odd_copies, reshaping

SIX = np.ones(6, np.float32)


@pytest.fixture
def routes(client, monkeypatch):
    """The path of each request that the client sends."""
    sent, request = [], client._connection.request
    monkeypatch.setattr(client._connection, "request", lambda path, *rest: sent.append(path) or request(path, *rest))
    return sent


@pytest.fixture
def command(server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *words: CliRunner().invoke(app, words, env={"GRAPHKILN_URL": server.url})


def test_every_form_of_a_model_is_the_kernel_that_the_server_makes_of_the_file(client, server, tmp_path):
    layer = Layer(11)
    (tmp_path / "model.onnx").write_bytes(layer.file)
    apart = layer.save_apart(tmp_path / "apart" / "model.onnx")
    manifest = server.http.post("/compile", content=layer.file).json()
    for form in (str(tmp_path / "model.onnx"), layer.file, gzip.compress(layer.file), layer.model, apart):
        kernel = client.compile(form)
        assert kernel.id == manifest["id"]
        assert_array_equal(kernel(x=layer.x)["y"], layer.y)
    assert layer.model.SerializeToString() == layer.file


def test_a_model_may_store_a_single_bool(client):
    model = make_model([("And", ["x", "flag"], "y")], [("x", "bool", [2])], ["y"], {"flag": True})
    assert_array_equal(client.compile(model)(x=[True, False])["y"], [True, False])


def test_weights_stay_here_until_a_run_finds_that_the_server_lacks_them(client, routes):
    layer = Layer(12)
    kernel = client.compile(layer.file)
    assert_array_equal(kernel.bound["onnx::MatMul_12"], layer.w)
    assert routes == ["/compile"]
    with ThreadPoolExecutor(4) as pool:
        for results in pool.map(lambda x: kernel(x=x), [layer.x] * 8):
            assert_array_equal(results["y"], layer.y)
    client.compile(layer.file)(x=layer.x)
    assert routes.count("/arrays") == 1
    with pytest.raises(gk.InputError, match="is a weight"):
        kernel.run({"x": layer.x} | layer.weights)
    with pytest.raises(gk.InputError, match=r"it takes 'x'$"):
        kernel(z=layer.x)


def test_weights_are_sent_again_to_a_server_that_has_lost_them(tmp_path):
    layers = [Layer(seed, width=512) for seed in (1, 2)]
    with Server(tmp_path, resident_cache_bytes="1MiB") as server, gk.Client(server.url) as client:
        kernels = [client.compile(layer.file) for layer in layers]
        for kernel, layer in [*zip(kernels, layers, strict=True)] * 2:
            assert_array_equal(kernel(x=layer.x)["y"], layer.y)
        assert server.log.count('"route": "/arrays"') == 4


def test_a_call_by_position_names_the_inputs(client):
    layer = Layer(1)
    kernel = client.compile(layer.file)
    for callee in (kernel, kernel.load()):
        with pytest.raises(TypeError, match=r"by name: kernel\(x=\.\.\.\)"):
            callee(layer.x)


def relocated(path, location):
    model = onnx.load(path, load_external_data=False)
    for entry in (entry for tensor in model.graph.initializer for entry in tensor.external_data):
        entry.value = location if entry.key == "location" else entry.value
    path.write_bytes(model.SerializeToString())
    return path


def test_external_data_is_read_beside_the_model_and_nowhere_else(client, tmp_path):
    layer, folder = Layer(13), tmp_path / "model"
    path = layer.save_apart(folder / "model.onnx")
    outside = shutil.copy(folder / "weights.bin", tmp_path / "weights.bin")
    (folder / "out").symlink_to(outside)
    (folder / "up").symlink_to(tmp_path)
    (folder / "in").symlink_to("weights.bin")
    (folder / "cut").write_bytes(outside.read_bytes()[:-1])
    for location in ("../weights.bin", str(outside), "out", "up/weights.bin"):
        with pytest.raises(gk.InputError, match="outside the model's folder"):
            client.compile(relocated(path, location))
    for location, words in (("gone" * 99, "there is no file"), ("", "there is no file"), ("cut", "can't be read")):
        with pytest.raises(gk.InputError, match=words):
            client.compile(relocated(path, location))
    assert_array_equal(client.compile(relocated(path, "in"))(x=layer.x)["y"], layer.y)
    with pytest.raises(gk.InputError, match="give the model's path"):
        client.compile(path.read_bytes())
    path.write_bytes(relocated(path, "latin").read_bytes().replace(b"latin", "lätin".encode("latin-1")))
    with pytest.raises(gk.InputError, match="doesn't name one file"):
        client.compile(path)


def test_a_model_and_its_data_may_both_be_links_as_in_hugging_faces_cache(client, tmp_path):
    layer, snapshot = Layer(14), tmp_path / "snapshot"
    path = layer.save_apart(tmp_path / "blobs" / "1a2b", "model.onnx_data")
    snapshot.mkdir()
    (snapshot / "model.onnx").symlink_to(path)
    (snapshot / "model.onnx_data").symlink_to(path.with_name("model.onnx_data").rename(path.with_name("3c4d")))
    assert_array_equal(client.compile(snapshot / "model.onnx")(x=layer.x)["y"], layer.y)


def test_a_damaged_model_is_refused(client):
    layer = Layer()
    with pytest.raises(gk.InputError, match="cut short"):
        client.compile(layer.file[:5000])
    layer.model.graph.initializer[0].raw_data = bytes(12)
    with pytest.raises(gk.InputError, match="'onnx::MatMul_12' can't be read"):
        client.compile(layer.model)


def test_an_input_that_decides_a_shape_compiles_once_for_each_value(client, routes):
    kernel = client.compile(reshaping())
    for shape in ([2, 3], np.array([6, 1]), np.array([2, 3]), [6, 1]):
        assert_array_equal(kernel(x=SIX, shape=shape)["y"], np.arange(6).reshape(shape))
    assert routes.count("/compile") == 3  # the first asked what is needed
    assert kernel.bind(x=2 * SIX)(shape=[3, 2])["y"][2, 1] == 10
    assert kernel.bind(shape=[3, 2])(x=SIX)["y"].shape == (3, 2)
    for inputs, words in (
        ({}, "'shape' is missing"),
        ({"shape": [[2, 3]]}, r"takes \[2\]"),
        ({"shape": [1.5, 4]}, "1.5"),
    ):
        with pytest.raises(gk.InputError, match=words):
            kernel(x=SIX, **inputs)
    with pytest.raises(gk.InputError, match="values="):
        kernel.artifact("header")
    chosen = client.compile(reshaping(), values={"shape": [-1, 2]})
    assert chosen.symbol in chosen.artifact("header").decode()
    assert chosen(x=SIX)["y"].shape == (3, 2)


def test_results_are_in_the_models_order_whatever_their_names(client):
    results = client.compile(odd_copies()).run(ODD_INPUTS)
    assert list(results) == [f"{name}/out" for name in ODD_INPUTS]
    for result, x in zip(results.values(), ODD_INPUTS.values(), strict=True):
        assert_array_equal(result, x, strict=True)


@pytest.mark.parametrize("dtype", ["bool", "int8", "float16", "bfloat16", "float64"])
def test_client_and_server_store_weights_of_any_dtype_alike(client, server, dtype):
    dtype = gk.bfloat16 if dtype == "bfloat16" else dtype
    weights = {"大": (np.arange(1025) % 3).astype(dtype), "small": (np.arange(65) % 2).astype(dtype)}
    model = make_model([("Identity", [name], f"{name}.y") for name in weights], [], ["大.y", "small.y"], weights)
    kernel = client.compile(model)
    for name, values in weights.items():
        assert_array_equal(kernel()[f"{name}.y"], values, strict=True)
    assert kernel._residents[0].id == server.http.post("/compile", content=model.SerializeToString()).json()["weights"]


def test_the_command_line(command, tmp_path):
    layer = Layer(15)
    layer.save_apart(tmp_path / "apart" / "layer.onnx")
    np.savez("inputs.npz", x=layer.x)
    assert command("run", "apart/layer.onnx", "inputs.npz", "-o", "y.npy").exit_code == 0
    assert_array_equal(np.load("y.npy"), layer.y)
    signature = command("show", "apart/layer.onnx").stdout.split("\n\n")[1]
    assert "float32[batch, 64]" in signature and "and 2 weights of 16.6 kB" in signature and "MatMul" not in signature

    onnx.save(reshaping(), "reshape.onnx")
    assert "y: float32[3, 2]" in command("run", "reshape.onnx", "x=[1,1,1,1,1,1]", "shape=[3,2]").stdout
    undecided = command("compile", "reshape.onnx")
    assert undecided.exit_code == 1 and "--value" in undecided.stderr
    assert command("compile", "reshape.onnx", "--value", "shape=2,-1").exit_code == 0
    assert (tmp_path / "reshape.o").read_bytes().startswith(b"\x7fELF")

    onnx.save(make_model([("Sofmax", ["x"], "y")], [("x", "float32", [2])], ["y"]), "bad.onnx")
    refusal = command("compile", "bad.onnx")
    assert refusal.exit_code == 1 and refusal.stderr.startswith("bad.onnx: error: ") and "Sofmax" in refusal.stderr


def test_onnx_s_backend_interface(server, monkeypatch):
    monkeypatch.setenv("GRAPHKILN_URL", server.url)
    backend, layer = gk.onnx_backend, Layer(16)
    assert [backend.supports_device(device) for device in ("CPU", "CPU:1", "TPU")] == [True, False, False]
    prepared = backend.prepare(layer.model, "CPU", rtol=1e-3)
    for inputs in ([layer.x], layer.x, {"x": layer.x}):
        assert_array_equal(prepared.run(inputs)[0], layer.y)
    assert backend.run_model(reshaping(), [SIX, np.array([3, 2])])["y"].shape == (3, 2)
    assert backend.run_node(onnx.helper.make_node("Mul", ["a", "a"], ["b"]), [np.float32(3)] * 2) == (9,)
    with pytest.raises(gk.InputError, match="takes x, and got 2"):
        prepared.run([layer.x] * 2)
    with pytest.raises(gk.InputError, match="is a str, and must be a ModelProto"):
        backend.prepare("model.onnx")
