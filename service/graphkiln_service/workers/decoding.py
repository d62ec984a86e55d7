"""Reads the body of POST /execute, in whichever encoding it came."""

import json
from typing import NamedTuple

from graphkiln_service import media
from graphkiln_service.arrays import json_arrays, json_text, multipart, npy, safetensors
from graphkiln_service.arrays.memory import Space, Span, Tensor
from graphkiln_service.errors import ServiceError, invalid, malformed, too_large
from graphkiln_service.workers.binding import Parameters

_GRAPH = "graph"


class Body(NamedTuple):
    content_type: str
    start: int
    end: int
    names_kernel: bool  # False if the query does


def find_kernel(body: Body, space: Space) -> str | Span:
    """The kernel id that the body holds, or where its graph now lies."""
    data = space.region.view[body.start : body.end]
    if media.bare(body.content_type) == media.JSON:
        found = _kernel_in_json(data, space)
        return found if isinstance(found, str) else space.put(found)
    if part := multipart.read(data, body.content_type, space, _GRAPH.__eq__).get(_GRAPH):
        return part
    raise invalid("say what to run: `?kernel=ID`, or a part named `graph`")


def _kernel_in_json(data: memoryview, space: Space) -> str | bytes:
    request = json_arrays.parse_request(data, space, keep_constants=True)
    match request.get("kernel"), request.get(_GRAPH):
        case str(kernel), None:
            return kernel[:100]
        case None, str(text):
            return text.encode(errors="surrogatepass")
        case None, json_text.Long() as graph:
            return bytes(graph.text)
        case None, graph if graph is not None:
            try:
                return json.dumps(graph, separators=(",", ":")).encode()
            except RecursionError:
                raise ServiceError("too-large", "the graph is nested too deeply") from None
    raise invalid('the body needs either "kernel", an id, or "graph"')


def read_arguments(body: Body, parameters: Parameters, space: Space, limits: tuple[int, int]) -> dict[str, Tensor]:
    array_limit, json_limit = limits
    kind = media.bare(body.content_type)
    if kind == media.SAFETENSORS:
        tensors = safetensors.read(space.region, body.start, body.end)
    elif kind == media.JSON:
        tensors = _read_json(body, parameters, space)
    else:
        data = space.region.view[body.start : body.end]
        parts = multipart.read(data, body.content_type, space, lambda name: name != _GRAPH or not body.names_kernel)
        tensors = {name: _read_part(name, span, parameters, space, json_limit) for name, span in parts.items()}
    if sum(tensor.size for tensor in tensors.values()) > array_limit:
        raise too_large("the size of the arrays", array_limit, "max_array_bytes")
    return tensors


def _read_json(body: Body, parameters: Parameters, space: Space) -> dict[str, Tensor]:
    request = json_arrays.parse_request(space.region.view[body.start : body.end], space)
    if not body.names_kernel and (request.get("kernel"), request.get(_GRAPH)) != (None, None):
        raise invalid("the query and the body both say what to run; keep one")
    inputs = json_text.members(request["inputs"])
    return {name: json_arrays.read(name, value, parameters.input(name).dtype, space) for name, value in inputs}


def _read_part(name: str, span: Span, parameters: Parameters, space: Space, json_limit: int) -> Tensor:
    if name == _GRAPH and name not in parameters:
        raise invalid("`?kernel=` and the part `graph` both say what to run; keep one")
    argument = parameters.input(name)
    data = _view(space, span)
    if data[: len(npy.MAGIC)] == npy.MAGIC:
        return npy.read(name, span, space)
    if bytes(data[:4]) == b"PK\x03\x04":
        raise malformed(f"{name!r} is a zip archive, such as .npz; send each array as its own .npy file")
    if safetensors.is_file(data):
        raise malformed(
            f"{name!r} is a safetensors file; send that as the whole body or to POST /arrays, "
            "or send each array as its own .npy file"
        )
    if len(data) > json_limit:
        raise too_large(f"the part {name!r}, which is no .npy file,", json_limit, "max_json_bytes")
    value = json_text.parse(
        data, f"the part {name!r} is no .npy file (curl takes one as NAME=@FILE), and it", space.check_stop
    )
    return json_arrays.read(name, value, argument.dtype, space)


def _view(space: Space, span: Span) -> memoryview:
    view: memoryview = space.region.view[span[0] : span[0] + span[1]]
    return view
