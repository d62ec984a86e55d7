"""What a kernel takes and gives, wherever it runs."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from graphkiln.arrays import Array, as_argument
from graphkiln.errors import InputError


@dataclass(frozen=True)
class Argument:
    name: str
    kind: str  # "array" or "scalar"
    role: str  # "in", "out", "inout" or "size"
    dtype: str
    shape: tuple[int | str, ...] | None  # None where the graph doesn't tell
    weight: bool = False  # its values came with the model


class Results(dict[str, Array]):
    """Each array that a run wrote, by name."""

    sizes: dict[str, int]  # the value that each size argument took
    guessed: frozenset[str]  # those of `sizes` that the graph left open
    seconds: dict[str, float]  # the time where it ran: "queue", "compile" and "kernel"


class Callee(ABC):
    def _describe(self, manifest: dict[str, Any]) -> None:
        self.manifest = manifest
        self.name: str = manifest["name"]
        self.arguments = tuple(map(_argument, manifest["arguments"]))
        self._inputs = {argument.name: argument for argument in self.arguments if argument.role != "out"}
        self._results = [argument.name for argument in self.arguments if argument.role in ("out", "inout")]

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name!r} {self.id[:8]}>"

    @property
    def id(self) -> str:
        return str(self.manifest["id"])

    @property
    def symbol(self) -> str:
        """The function that the object file exports."""
        return str(self.manifest["symbol"])

    @abstractmethod
    def _is_bound(self, name: str) -> bool: ...

    def _usual_inputs(self) -> list[str]:
        return [a.name for a in self._inputs.values() if a.role != "size" and not a.weight]

    def _needs_names(self) -> TypeError:
        call = ", ".join(f"{name}=..." for name in self._usual_inputs() if not self._is_bound(name))
        return TypeError(f"a kernel takes its arguments by name: kernel({call})")

    def _arrays(self, inputs: Mapping[str, Any]) -> dict[str, Array]:
        converted = {}
        for name, value in inputs.items():
            if (argument := self._inputs.get(name)) is None:
                known = ", ".join(map(repr, self._usual_inputs()))
                raise InputError(f"the kernel has no input {name!r}; it takes {known or 'none'}")
            if self._is_bound(name):
                if argument.weight:
                    raise InputError(f"{name!r} is a weight, whose values are the model's")
                raise InputError(f"{name!r} is bound already; use the kernel that `bind` was called on")
            converted[name] = as_argument(name, value, argument.dtype, argument.kind == "scalar")
        return converted


def joined(sizes: Iterable[object]) -> str:
    return sizes if isinstance(sizes, str) else ",".join(map(str, sizes))


def _argument(fields: Mapping[str, Any]) -> Argument:
    shape = None if fields.get("shape") is None else tuple(fields["shape"])
    return Argument(fields["name"], fields["kind"], fields["role"], fields["dtype"], shape, fields.get("weight", False))
