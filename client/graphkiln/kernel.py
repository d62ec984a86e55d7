"""A compiled kernel, as a caller holds it."""

from __future__ import annotations

import contextlib
import copy
import gzip
import hashlib
import json
import os
import re
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Never, Self
from urllib.parse import unquote

from graphkiln.arrays import Array, file_pieces, npy, unpack
from graphkiln.calling import Callee, Results, joined
from graphkiln.errors import InputError, LoadError, Problem, ServerError
from graphkiln.graphs import is_gzip
from graphkiln.weights import Weights

if TYPE_CHECKING:
    from graphkiln.connection import Connection, Query
    from graphkiln.local.kernel import LoadedKernel
    from graphkiln.wires import Answer

_SAFETENSORS = {"content-type": "application/x-safetensors"}
_RECOVERIES = 4  # the kernel and its arrays may each vanish again while the other is sent


class Resident:
    """Arrays for the server to keep. They stay here too, since it may evict them, and nobody may change them."""

    def __init__(self, connection: Connection, arrays: Mapping[str, Array], upload: bool = True) -> None:
        """Without `upload`, they go when a run finds that the server lacks them."""
        self.arrays = arrays if isinstance(arrays, Weights) else Weights(arrays)
        self.uploads = 0
        self._connection = connection
        self._lock = threading.Lock()
        if upload:
            self.upload(0)

    @cached_property
    def id(self) -> str:
        digest = hashlib.sha256()
        for piece in self._pieces():
            digest.update(piece)
        return digest.hexdigest()

    def upload(self, seen: int) -> None:
        """Does nothing if another thread has sent them since `uploads` was `seen`."""
        with self._lock:
            if self.uploads == seen:
                answer = self._connection.request("/arrays", (), self._pieces(), _SAFETENSORS)
                self.id = json.loads(answer.body)["id"]
                self.uploads += 1

    def _pieces(self) -> list[memoryview]:
        self.arrays = Weights(dict(self.arrays))  # from now on, whatever happens to their file
        return file_pieces(self.arrays)


class Kernel(Callee):
    """Made by `Client.compile`. Threads may share it."""

    warnings: tuple[Problem, ...] = ()  # likely mistakes in the graph

    def __init__(self, connection: Connection, graph: bytes, options: Query) -> None:
        self._connection = connection
        self._graph = graph
        self._options = options
        self._residents: tuple[Resident, ...] = ()
        self._compile()
        self._describe(self.manifest)

    @property
    def bound(self) -> Weights:
        """The arguments that calls leave out: a model's weights, and those given to `bind`."""
        return Weights({name: x for resident in self._residents for name, x in resident.arrays.entries.items()})

    @property
    def source(self) -> tuple[bytes, Query]:
        """What was sent to compile it."""
        return self._graph, self._options

    def choose(self, inputs: Mapping[str, Any]) -> tuple[Kernel, Mapping[str, Any]]:
        """The kernel that runs these inputs, and those of them that it takes. It is another if one decides a shape."""
        return self, inputs

    def __call__(self, /, *unnamed: Never, **inputs: Any) -> Results:
        """Runs the kernel. Arrays that it updates are among the results; the caller's own are never changed."""
        if unnamed:
            raise self._needs_names()
        return self.run(inputs)

    def run(
        self,
        inputs: Mapping[str, Any],
        *,
        outputs: Iterable[str] | None = None,
        shapes: Mapping[str, Sequence[int]] | None = None,
        exact: bool = False,
        threads: int | None = None,
        timeout: float | None = None,
        cubes: Sequence[int] | None = None,
        strides: Mapping[str, Sequence[int]] | None = None,
    ) -> Results:
        """A call with options, which are those of `POST /execute`."""
        wanted = None if outputs is None else [outputs] if isinstance(outputs, str) else list(outputs) or [""]
        query = [("outputs", name) for name in wanted or ()]
        query += [(f"shape.{name}", joined(shape)) for name, shape in (shapes or {}).items()]
        query += [(f"strides.{name}", joined(steps)) for name, steps in (strides or {}).items()]
        options = {"sizes": "exact" if exact else None, "threads": threads, "timeout": timeout}
        query += [(name, str(value)) for name, value in options.items() if value is not None]
        query += [("cubes", joined(cubes))] if cubes is not None else []
        arrays = self._arrays(inputs)
        return _results(self._recovering(lambda: self._execute(query, arrays)), self._results)

    def bind(self, /, **inputs: Any) -> Self:
        """A kernel whose calls leave these arguments out. They are uploaded now, as they are now."""
        copies = {name: array.copy() for name, array in self._arrays(inputs).items()}
        return self._using(Resident(self._connection, copies)) if inputs else self

    def artifact(self, kind: str) -> bytes:
        """One of the kinds in `manifest["artifacts"]`, such as "object", "header", "asm", "llvm", "ir" or "dot"."""
        if kind not in self.manifest["artifacts"]:
            raise InputError(f"the kernel has no {kind!r}; it has {', '.join(self.manifest['artifacts'])}")
        return self._recovering(lambda: self._connection.request(f"/kernels/{self.id}/{kind}")).body

    def load(self) -> LoadedKernel:
        """The same kernel in this process. Raises LoadError if this machine can't run it."""
        from graphkiln.local import cpu, kernel

        own = self._for_this_machine()
        cpu.check(own.manifest["target"])
        return kernel.LoadedKernel.of(own._library(), self.bound)

    def save(self, path: str | os.PathLike[str]) -> tuple[Path, Path]:
        """Writes the code to `path`, and returns that and the path of the C header beside it.

        A `.so` gets the library that `load` would use, and any other name the object file. Weights and bound arrays go
        beside it too, as NAME.weights.safetensors.
        """
        from graphkiln.local import files

        code, header, kernel = Path(path), Path(path).with_suffix(".h"), self
        if code == header:
            raise InputError(
                f"give the object file's path, such as {code.with_suffix('.o')}; the header goes beside it"
            )
        if code.suffix == ".so":
            with contextlib.suppress(LoadError):  # it is for another machine, then
                kernel = self._for_this_machine()
        content, text = kernel.artifact("library" if code.suffix == ".so" else "object"), kernel.artifact("header")
        files.save(code, content, kernel.id, self.bound)
        header.write_bytes(text)
        return code, header

    def _for_this_machine(self) -> Kernel:
        """Compiled again if it is for the server's CPU, and that is more or less capable than this one."""
        from graphkiln.local import cpu

        if not self._is_for_host() or cpu.suits(self.manifest["target"]):
            return self
        options = [option for option in self._options if option[0] != "target"]
        return Kernel(self._connection, self._graph, [*options, ("target", cpu.own_target())])

    def _is_for_host(self) -> bool:
        return dict(self._options).get("target", "host") == "host"

    def _library(self) -> bytes:
        if "library" not in self.manifest["artifacts"]:
            raise LoadError(f"{self._connection.url} is too old to make libraries; upgrade that server")
        return self.artifact("library")

    def _using(self, resident: Resident) -> Self:
        bound = copy.copy(self)
        bound._residents = (*self._residents, resident)
        return bound

    def _is_bound(self, name: str) -> bool:
        return any(name in resident.arrays for resident in self._residents)

    def _compile(self) -> None:
        headers = {"content-encoding": "gzip"} if is_gzip(self._graph) else {}
        answer = self._connection.request("/compile", self._options, self._graph, headers)
        if "x-kernel-id" not in answer.headers:
            raise self._connection.not_graphkiln("sent no kernel")
        self.manifest = json.loads(answer.body)
        self.warnings = tuple(Problem(x["message"], x["pointer"]) for x in self.manifest.get("warnings", ()))
        self._runs_as = self.id

    def _recovering(self, request: Callable[[], Answer]) -> Answer:
        """Whatever the server has evicted is sent again."""
        for _ in range(_RECOVERIES):
            uploads = [resident.uploads for resident in self._residents]
            try:
                return request()
            except ServerError as error:
                if error.code == "kernel-not-found":
                    self._compile()
                elif error.code == "arrays-not-found":
                    for resident, seen in zip(self._residents, uploads, strict=True):
                        resident.upload(seen)
                else:
                    raise
        return request()

    def _execute(self, query: Query, arrays: Mapping[str, Array]) -> Answer:
        query = [*(("with", resident.id) for resident in self._residents), *query]
        try:
            run = [("kernel", self._runs_as), *query]
            return self._connection.request("/execute", run, file_pieces(arrays), _SAFETENSORS)
        except ServerError as error:
            if error.code != "unsupported" or not self._is_for_host():
                raise
        # The id is for another replica's CPU. The graph goes with the run, since a compile might reach that one again.
        graph = gzip.decompress(self._graph) if is_gzip(self._graph) else self._graph
        body, headers = self._connection.form(
            [("graph", graph), *((name, npy(array)) for name, array in arrays.items())]
        )
        headers["accept"] = _SAFETENSORS["content-type"]
        answer = self._connection.request("/execute", [*self._options, *query], body, headers)
        self._runs_as = answer.headers["x-kernel-id"]
        return answer


def _results(answer: Answer, order: Sequence[str]) -> Results:
    _, arrays = unpack(answer.data)
    results = Results(
        {name: x if x.flags.aligned else x.copy() for name in order if (x := arrays.get(name)) is not None}
    )
    sizes = re.findall(r"([^ ,=]+)=(-?\d+)(;guessed)?", answer.headers.get("x-sizes", ""))
    results.sizes = {unquote(name): int(value) for name, value, _ in sizes}
    results.guessed = frozenset(unquote(name) for name, _, guessed in sizes if guessed)
    spans = re.findall(r"(\w+);dur=([\d.]+)", answer.headers.get("server-timing", ""))
    results.seconds = {name: float(milliseconds) / 1e3 for name, milliseconds in spans}
    return results
