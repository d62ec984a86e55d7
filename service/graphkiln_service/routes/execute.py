"""POST /execute and POST /arrays."""

from urllib.parse import quote

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse

from graphkiln_service import media
from graphkiln_service.arenas import Lease
from graphkiln_service.errors import invalid, malformed
from graphkiln_service.kernels import Compiled
from graphkiln_service.routes import query, schema
from graphkiln_service.routes.compile import kernel_headers
from graphkiln_service.routes.exchange import (
    KERNEL_ID,
    DirectRoute,
    Limit,
    PiecesResponse,
    WhileConnected,
    graph_limit,
    headers_of,
    list_header,
    read_body,
    service_of,
)
from graphkiln_service.routes.query import ExecuteQuery
from graphkiln_service.runs import Upload
from graphkiln_service.sealed import GraphFile
from graphkiln_service.service import Service
from graphkiln_service.settings import MIB, Settings
from graphkiln_service.workers.frames import Message
from graphkiln_service.workers.pool import Timing

router = APIRouter(route_class=DirectRoute, default_response_class=Response)

_FRAMING = MIB  # what a body may hold beyond its arrays and its graph
_LONGEST_HEADER = 2000  # proxies refuse answers with a few kilobytes of headers


@router.post("/execute", **schema.EXECUTE)
async def execute(request: Request) -> Response:
    """Runs a kernel on the arguments in the body, and answers with each array that it wrote."""
    service, headers = service_of(request), headers_of(request.scope)
    options = query.parse(ExecuteQuery, request.scope["query_string"])
    content_type = headers.get(b"content-type", b"").decode("latin-1")
    kind = _encoding(content_type, options)
    answer = media.choose_answer(kind, list_header(request.scope, b"accept"))
    # Whatever can be refused without the body is refused before it is uploaded.
    service.executors.admit()
    compiled = None if options.kernel is None else await _compiled(service, options.kernel, options)
    residents = await service.residents.get(options.with_) if options.with_ else []
    with service.arenas.lease() as lease:
        await _upload(request, lease, kind, _limit(service.settings, kind))
        upload = Upload(lease, content_type, compiled is None, Timing())
        job = {
            "answer": answer,
            "outputs": options.outputs,
            "shapes": options.shape,
            "exact": options.sizes == "exact",
            "threads": options.threads,
            "profile": options.profile,
            "cubes": options.cubes,
            "strides": options.strides,
        }
        with WhileConnected(request):
            compiled = kernel, weights, *_ = compiled or await _kernel_in_body(service, upload, options)
            residents += [weights] if weights and weights.id not in options.with_ else []
            request.scope[KERNEL_ID] = kernel.id
            reply = await service.runs.run(upload, kernel, residents, job, options.timeout)
        extra = {"content-type": answer, "x-sizes": _sizes(reply)}
        return PiecesResponse(lease.export(reply["spans"]), kernel_headers(compiled, upload.timing) | extra)


@router.post("/arrays", **schema.ARRAYS)
async def upload_arrays(request: Request) -> Response:
    """Keeps arrays, such as weights, for runs that name them in `?with=`."""
    service = service_of(request)
    service.executors.admit()
    with service.arenas.lease() as lease:
        await _upload(
            request, lease, media.SAFETENSORS, Limit(service.settings.max_resident_bytes, "max_resident_bytes")
        )
        with WhileConnected(request):
            await service.runs.check_safetensors(Upload(lease, media.SAFETENSORS, False, Timing()))
        (body,) = lease.export([(lease.start, lease.end - lease.start)])
    return JSONResponse({"id": await service.residents.add(body)})


def _encoding(content_type: str, options: ExecuteQuery) -> str:
    kind = media.bare(content_type)
    if kind not in media.DEFAULT_ANSWER:
        raise malformed(
            f"the Content-Type is {content_type!r}; it must be one of {', '.join(media.DEFAULT_ANSWER)}. "
            "With curl, write -F graph=@FILE -F NAME=@ARRAY.npy"
        )
    if kind == media.SAFETENSORS and options.kernel is None:
        raise invalid("a safetensors body needs `?kernel=ID`, the id from POST /compile")
    return kind


def _limit(settings: Settings, kind: str) -> Limit:
    if kind == media.JSON:
        return Limit(settings.max_json_bytes, "max_json_bytes")
    graph = settings.largest_graph if kind == media.MULTIPART else 0
    return Limit(settings.max_array_bytes + graph + _FRAMING, "max_array_bytes")


async def _upload(request: Request, lease: Lease, kind: str, limit: Limit) -> None:
    def place(chunk: bytes) -> None:
        if not lease.end and len(chunk) >= 8 and kind == media.SAFETENSORS:
            lease.start = lease.end = media.safetensors_shift(chunk)
        lease.append(chunk)

    await read_body(request, lambda _: limit, lease.hold, place)


async def _kernel_in_body(service: Service, upload: Upload, options: ExecuteQuery) -> Compiled:
    found = await service.runs.find_kernel(upload)
    if isinstance(found, str):
        return await _compiled(service, found, options)
    graph_limit(service.settings, bytes(found[:1])).check(len(found), "the graph")
    graph = GraphFile()
    await graph.extend(found)
    return await service.kernels.compile(graph, options.compile_options, upload.timing)


async def _compiled(service: Service, id: str, options: ExecuteQuery) -> Compiled:
    kernel = await service.kernels.get(id)
    manifest = kernel.record.manifest
    settled = {"format": manifest["format"], "target": manifest["target"]["name"], "math": manifest["math"]}
    settled["value"] = {}  # a built-in input is no argument any more, and the manifest has no trace of it
    if options.dims:
        shapes = {a["name"]: list(map(str, a["shape"])) for a in manifest["arguments"] if a["shape"] is not None}
        settled["dims"] = {name: shapes.get(name) for name in options.dims}
    for name in options.model_fields_set & settled.keys():
        if getattr(options, name) != settled[name]:
            raise invalid(f"`{name}` can't change a kernel that is already compiled; send the graph instead of an id")
    return Compiled(kernel)


def _sizes(reply: Message) -> str:
    guessed = set(reply["guessed"])
    text = ", ".join([f"{_token(n)}={value:d}{';guessed' * (n in guessed)}" for n, value in reply["sizes"].items()])
    return text if len(text) <= _LONGEST_HEADER else text[:_LONGEST_HEADER].rpartition(", ")[0] + ", ..."


def _token(name: str) -> str:
    return name if name.isascii() and name.isidentifier() else quote(name, safe="", errors="replace")
