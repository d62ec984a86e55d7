"""Collects a graph's problems, and reads JSON fields of any shape without other exceptions."""

from typing import Any, TypeVar

from graphkiln_compiler.errors import GraphError, Problem

MAX_PROBLEMS = 100
T = TypeVar("T")
_KINDS = {str: "a string", int: "an integer", bool: "true or false", list: "a list", dict: "an object"}


class Invalid(Exception):
    """A fault in the element at hand. Whoever walks the graph knows where that is, and reports it."""


class Unsupported(Invalid):
    """docc may write this, but we do not run it."""


class Where:
    """An element of the document."""

    __slots__ = ("element", "parent", "pointer")

    def __init__(self, pointer: str, element: object = None, parent: "Where | None" = None) -> None:
        self.pointer, self.element, self.parent = pointer, element, parent

    def child(self, path: str, element: object) -> "Where":
        return Where(f"{self.pointer}/{path}", element, self)

    @property
    def source(self) -> str | None:
        """The nearest source line."""
        info = self.element.get("debug_info") if isinstance(self.element, dict) else None
        if isinstance(info, dict) and isinstance(name := info.get("filename"), str) and name:
            line = info.get("start_line")
            return name.rpartition("/")[2][:200] + (f":{quote(line)}" if type(line) is int else "")
        return self.parent.source if self.parent else None

    def named(self, kind: str) -> str:
        number = self.element.get("element_id") if isinstance(self.element, dict) else None
        return f"{kind} (node {quote(number)})" if type(number) is int else kind


class Report:
    def __init__(self) -> None:
        self.problems: list[Problem] = []
        self._code = "unsupported"

    def add(self, error: Invalid | GraphError, where: Where, subject: str = "") -> None:
        if isinstance(error, GraphError) and error.code == "too-large":
            raise error
        if isinstance(error, Invalid) and not isinstance(error, Unsupported):
            self._code = "invalid-graph"
        self.problems.append(Problem(f"{subject}: {error}" if subject else str(error), where.pointer, where.source))
        if len(self.problems) >= MAX_PROBLEMS:
            self.finish()

    def finish(self) -> None:
        if self.problems:
            raise GraphError(self._code, self.problems)


def too_large(message: str, pointer: str = "") -> GraphError:
    return GraphError("too-large", [Problem(message, pointer)])


def quote(value: object) -> str:
    """A short rendering of any JSON value."""
    if isinstance(value, str):
        return repr(value if len(value) <= 200 else value[:200] + "...")
    if isinstance(value, int) and abs(value) >= 1 << 128:
        return "a huge number"
    return _KINDS[type(value)] if type(value) in (list, dict) else "null" if value is None else repr(value)


def escape(key: str) -> str:
    """A key as one step of a JSON pointer."""
    return key.replace("~", "~0").replace("/", "~1")


def field(element: Any, key: str, kind: type[T], default: T | None = None) -> T:
    if type(element) is not dict:
        raise Invalid(f"expected an object with '{key}', found {quote(element)}")
    value = element.get(key, default)
    if type(value) is not kind:
        if key not in element:
            raise Invalid(f"'{key}' is missing")
        raise Invalid(f"'{key}' must be {_KINDS[kind]}, not {quote(value)}")
    return value


def items(element: Any, key: str, kind: type[T], default: list[T] | None = None) -> list[T]:
    values = field(element, key, list, default)
    for value in values:
        if type(value) is not kind:
            raise Invalid(f"each entry of '{key}' must be {_KINDS[kind]}, not {quote(value)}")
    return values
