"""One front end per format: parse, validate and translate to the IR."""

import contextlib
import gzip
import io
import json
import re
import zlib
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, TypeAlias

from graphkiln_compiler import onnx_files
from graphkiln_compiler.errors import ArgumentError, GraphError, Problem, unsupported
from graphkiln_compiler.frontends import cubecl, dace, sdfg, trace
from graphkiln_compiler.graph.graph import Graph
from graphkiln_compiler.ir.statements import Kernel
from graphkiln_compiler.options import Limits, Options
from graphkiln_compiler.signature import Signature

Document: TypeAlias = dict[str, Any]

FORMATS: dict[str, Callable[[Document, Options, Limits], tuple[Kernel | Graph, Signature]]] = {
    "sdfg": sdfg.translate,
    "dace": dace.translate,
    "trace": trace.translate,
    "cubecl": cubecl.translate,
}

_TAKEN = (
    'The formats taken are ONNX models ("onnx"), docc\'s SDFG JSON ("sdfg"), DaCe\'s SDFGs ("dace"),'
    ' trace JSON ("trace") and CubeCL kernels ("cubecl")'
)
_GZIP = b"\x1f\x8b"
# How other files begin. They are looked at only to word the refusal of something that is not JSON.
_OTHER_FILES = {
    _GZIP: "the graph is gzip data: unpack it, or send it with the header Content-Encoding: gzip",
    b"version https://git-lfs": "the graph is a Git LFS pointer, not the file itself: fetch that with `git lfs pull`",
    b"\x93NUMPY": "the graph is a .npy array, not JSON",
    b"PK\x03\x04": "the graph is a zip archive (such as a .npz or a PyTorch file), not JSON; export a model as ONNX",
    b"------": "the graph is a form, as from `curl -F`: send the file as the body, with `curl --data-binary @FILE`",
}
_UNFIT_IN_A_NAME = re.compile("[\0\ud800-\udfff]")


def translate(data: bytes, options: Options, limits: Limits) -> tuple[Kernel | Graph, Signature]:
    """All text in the result, and in a GraphError, can be encoded as UTF-8 and has no NUL."""
    try:
        source, signature = _translate(data, options, limits)
        _check_names(signature)
    except GraphError as error:
        problems = [Problem(_fit(p.message), _fit(p.pointer), p.source and _fit(p.source)) for p in error.problems]
        raise GraphError(error.code, problems) from None
    if isinstance(source, Kernel):
        return replace(source, name=_fit(source.name)), signature
    source.name = _fit(source.name)
    return source, signature


def step_names(
    data: bytes, dims: Mapping[str, tuple[str, ...]], values: Mapping[str, tuple[str, ...]]
) -> dict[tuple[str, int], str]:
    """The graph's own name for each step that a manifest's `laps` list."""
    source, _ = translate(data, Options(dims=dims, values=values, separate_weights=True), Limits())
    return {} if isinstance(source, Kernel) else {(s.label, s.number): name for s, name in source.step_names.items()}


def _translate(data: bytes, options: Options, limits: Limits) -> tuple[Kernel | Graph, Signature]:
    is_other = data.startswith(tuple(_OTHER_FILES)) or data[:64].lstrip()[:1] in (b"{", b"")
    if (options.format == "onnx" and not is_other) or (options.format is None and onnx_files.is_model(data)):
        from graphkiln_compiler.frontends import onnx  # it would double the time that a worker takes to start

        try:
            return onnx.translate(data, options, limits)
        except GraphError as error:
            raise _refusal("malformed", str(error)) if error.code == "malformed" else error from None
    document = _unpacked(data, limits) or _parse(data)
    name = _format(document, options.format)
    if options.values:
        raise ArgumentError("value.* is for ONNX models only")
    return FORMATS[name](document, options, limits)


def _fit(text: str) -> str:
    return _UNFIT_IN_A_NAME.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def _refusal(code: str, cause: str) -> GraphError:
    return GraphError(code, [Problem(f"{cause}. {_TAKEN}")])


def _unpacked(data: bytes, limits: Limits) -> Document | None:
    """DaCe's `.sdfgz`, the one format whose producer writes gzip."""
    if not data.startswith(_GZIP):
        return None
    try:
        text = gzip.GzipFile(fileobj=io.BytesIO(data)).read(limits.inflated + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise _refusal("malformed", f"the graph is damaged gzip data: {error}") from None
    if len(text) > limits.inflated:
        raise GraphError(
            "too-large", [Problem(f"the graph, once inflated, is over the limit of {limits.inflated} bytes")]
        )
    with contextlib.suppress(GraphError):
        if dace.is_dace(document := _parse(text)):
            return document
    return None


def _parse(data: bytes) -> Document:
    try:
        document = json.loads(data)
    except RecursionError:
        raise GraphError("too-large", [Problem("the graph's JSON is nested too deeply")]) from None
    except ValueError as error:
        causes = [cause for start, cause in _OTHER_FILES.items() if data.startswith(start)]
        causes += ["the graph looks like an ONNX model, not JSON"] * onnx_files.is_model(data)
        causes += ["the graph is a safetensors file, which holds only arrays"] * (data[4:10] == b'\0\0\0\0{"')
        causes.append(f"the graph is not JSON: {error}" if data.strip() else "the graph is empty")
        raise _refusal("malformed", causes[0]) from None
    if not isinstance(document, dict):
        kind = "list" if isinstance(document, list) else "string" if isinstance(document, str) else "scalar"
        raise _refusal("invalid-graph", f"the graph is a JSON {kind}, not an object")
    return document


def _format(document: Document, chosen: str | None) -> str:
    if chosen and dace.is_dace(document) != (chosen == "dace"):
        raise _refusal(
            "unsupported", f"the graph is {'not ' * (chosen == 'dace')}a DaCe SDFG, and the format is {chosen!r}"
        )
    if chosen == "onnx" or ("graph" in document and ("irVersion" in document or "ir_version" in document)):
        raise _refusal("unsupported", "the graph is JSON, but an ONNX model must be the binary .onnx file")
    name = chosen or _told_from_keys(document)
    if name not in FORMATS:
        raise _refusal("unsupported", f"there is no format {name[:80]!r}")
    return name


def _told_from_keys(document: Document) -> str:
    stated, nodes = document.get("format"), document.get("nodes")
    if dace.is_dace(document):
        return "dace"
    if stated in ("trace", "cubecl"):
        return str(stated)
    if "root" in document or "containers" in document:
        return "sdfg"
    if "body" in document and ("buffers" in document or "cube_dim" in document):
        return "cubecl"
    # Many other kinds of JSON have a list of nodes.
    if nodes == [] or (isinstance(nodes, list) and any(isinstance(node, dict) and "op" in node for node in nodes)):
        return "trace"
    keys = ", ".join(repr(key[:40]) for key in list(document)[:8]) or "none"
    cause = f"the JSON has neither an SDFG's root nor a trace's nodes with ops (its keys: {keys})"
    raise _refusal("invalid-graph", cause)


def _check_names(signature: Signature) -> None:
    """Such a name could be neither uploaded nor returned in every array encoding."""
    for argument in signature.arguments:
        if _UNFIT_IN_A_NAME.search(argument.name):
            raise unsupported(f"the argument name {argument.name[:80]!r} holds a NUL or half of a surrogate pair")
