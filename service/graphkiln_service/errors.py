"""The one error that a request can end with, and the status of each of its codes."""

import json
from collections.abc import Sequence
from typing import Any

from graphkiln_compiler.errors import UserError

CODES = {
    "malformed": (400, "Malformed body"),
    "disconnected": (400, "Disconnected"),
    "unauthorized": (401, "Unauthorized"),
    "forbidden-origin": (403, "Forbidden origin"),
    "not-found": (404, "No such route"),
    "kernel-not-found": (404, "Kernel not found"),
    "artifact-not-found": (404, "Artifact not found"),
    "arrays-not-found": (404, "Arrays not found"),
    "method-not-allowed": (405, "Method not allowed"),
    "not-acceptable": (406, "Not acceptable"),
    "upload-stalled": (408, "Upload stalled"),
    "too-large": (413, "Too large"),
    "unsupported-encoding": (415, "Unsupported encoding"),
    "invalid-graph": (422, "Invalid graph"),
    "unsupported": (422, "Unsupported"),
    "invalid-arguments": (422, "Invalid arguments"),
    "out-of-bounds": (422, "Out of bounds"),
    "division-by-zero": (422, "Division by zero"),
    "divergent-barrier": (422, "Divergent barrier"),
    "memory-limit": (422, "Memory limit"),
    "timeout": (422, "Timeout"),
    "busy": (429, "Busy"),
    "internal": (500, "Internal error"),
    "unavailable": (503, "Unavailable"),
}
_LONGEST_TEXT = 2000


class ServiceError(Exception):
    def __init__(self, code: str, detail: str, errors: Sequence[dict[str, str]] = ()) -> None:
        super().__init__(detail)
        self.status, self.title = CODES[code]
        self.code = code
        self.detail = _shorten(detail)
        self.errors = errors

    @classmethod
    def from_compiler(cls, error: UserError) -> "ServiceError":
        errors = [
            {"pointer": problem.pointer, "message": _shorten(problem.message)}
            | ({"source": _shorten(problem.source)} if problem.source else {})
            for problem in error.problems
        ]
        return cls(error.code, str(error), errors)

    def to_message(self) -> dict[str, Any]:
        """The constructor's arguments, as they travel from a worker."""
        return {"code": self.code, "detail": self.detail, "errors": self.errors}

    def to_json(self) -> bytes:
        """RFC 9457."""
        problem: dict[str, Any] = {"title": self.title, "status": self.status, "code": self.code, "detail": self.detail}
        if self.errors:
            problem["errors"] = self.errors
        return json.dumps(problem).encode()


def _shorten(text: str) -> str:
    return text if len(text) <= _LONGEST_TEXT else f"{text[: _LONGEST_TEXT // 2]} ... {text[-_LONGEST_TEXT // 4 :]}"


def malformed(detail: str) -> ServiceError:
    return ServiceError("malformed", detail)


def invalid(detail: str) -> ServiceError:
    return ServiceError("invalid-arguments", detail)


def too_large(what: str, limit: int, setting: str) -> ServiceError:
    return ServiceError("too-large", f"{what} is over the limit of {limit:d} bytes (GRAPHKILN_{setting.upper()})")


def out_of_room() -> ServiceError:
    return ServiceError("busy", "other requests fill the server's memory for uploads and answers; try again shortly")


def internal() -> ServiceError:
    return ServiceError("internal", "this is a bug in Graphkiln; the server's log has the details")
