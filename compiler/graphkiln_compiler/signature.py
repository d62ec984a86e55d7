"""How a kernel is called: its arguments, and what the graph tells about their sizes."""

from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass(frozen=True)
class Argument:
    name: str
    kind: Literal["array", "scalar"]
    role: Literal["in", "out", "inout", "size"]
    dtype: str  # NumPy's name
    shape: tuple[int | str, ...] | None = None


@dataclass(frozen=True)
class Signature:
    format: str
    arguments: tuple[Argument, ...]  # in the order of `Kernel.params`
    # Plain JSON that `sizes.resolve` reads. It is hashed into the id and stored with the artifacts,
    # so it names arguments only, never temporaries, element ids or files.
    evidence: dict[str, Any] = field(default_factory=dict)
