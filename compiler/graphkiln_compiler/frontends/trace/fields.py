"""Reads the fields of one node. A field that is wrong is reported and read as None; so is one that is absent."""

import difflib
import json
import math
import re
from typing import Any, TypeAlias

from graphkiln_compiler.errors import Problem
from graphkiln_compiler.frontends.trace import ops
from graphkiln_compiler.ir.expressions import Const, const
from graphkiln_compiler.ir.types import BF16, F16, F32, DType

Size: TypeAlias = int | str

DTYPE_NAMES = {F32: "FP32", F16: "FP16", BF16: "BF16"}
_DTYPES: dict[int | str, DType] = {0: F32, 1: F16, 4: BF16}
_DTYPES |= {spelling: dtype for dtype, name in DTYPE_NAMES.items() for spelling in (name.lower(), dtype.name)}
_SYMBOL = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_LONGEST_QUOTE = 80


def quote(value: object) -> str:
    """A JSON value for a message, short however large the value is."""
    if isinstance(value, list | dict):
        return "a list" if isinstance(value, list) else "an object"
    text = json.dumps(value[:_LONGEST_QUOTE] if isinstance(value, str) else value, ensure_ascii=False)
    return text if len(text) <= _LONGEST_QUOTE else text[:_LONGEST_QUOTE] + "..."


def is_integer(value: object) -> bool:
    return type(value) is int  # JSON's true is not 1


class Fields:
    def __init__(self, raw: dict[str, Any], position: int, problems: list[Problem]) -> None:
        self.raw, self._position, self._problems = raw, position, problems
        self.id: int | None = raw["id"] if is_integer(raw.get("id")) and raw["id"] >= 0 else None
        spelled = raw.get("op")
        self.operation = ops.BY_NAME.get(spelled.lower()) if isinstance(spelled, str) else None
        if is_integer(spelled) and 0 <= raw["op"] < len(ops.CORE):
            self.operation = ops.CORE[raw["op"]]
        if self.id is None:
            self.wrong("id", "an integer of 0 or more")
        if self.operation is None:
            self._unknown_operation(spelled)

    def _unknown_operation(self, spelled: object) -> None:
        wanted = f"the name of an op, or the number of a core op (0 to {len(ops.CORE) - 1})"
        # Looking for a likely spelling is slow, so a graph full of mistakes gets it for its first ones only.
        if isinstance(spelled, str) and len(self._problems) < 10:
            for close in difflib.get_close_matches(spelled[:_LONGEST_QUOTE].lower(), ops.BY_NAME, 1):
                wanted += f"; did you mean {ops.BY_NAME[close].name}?"
        self.wrong("op", wanted)

    def report(self, key: str, message: str) -> None:
        """`key` is a path below the node; it is left out of the pointer if the node has no such field."""
        where = f"nodes[{self._position}]" if self.id is None else f"node {quote(self.id)}"
        who = f"{self.operation.name} ({where})" if self.operation else where
        tail = f"/{key}" if key.partition("/")[0] in self.raw else ""
        self._problems.append(Problem(f"{who}: {message}", f"/nodes/{self._position}{tail}"))

    def wrong(self, key: str, wanted: str) -> None:
        found = quote(self.raw[key]) if key in self.raw else "missing"
        self.report(key, f"{key} is {found}, but must be {wanted}")

    def has(self, key: str) -> bool:
        return self.raw.get(key) is not None

    def flag(self, key: str) -> bool | None:
        value = self.raw.get(key)
        if value is None or isinstance(value, bool):
            return bool(value)
        self.wrong(key, "true or false")
        return None

    def name(self) -> str | None:
        value = self.raw.get("name")
        if value is None:
            return None if self.id is None else f"n{self.id}"
        if isinstance(value, str) and value:
            return value
        self.wrong("name", "a string that is not empty")
        return None

    def dtype(self, required: bool) -> DType | None:
        value = self.raw.get("dtype")
        dtype = _DTYPES.get(value.lower()) if isinstance(value, str) else None
        if is_integer(value):
            dtype = _DTYPES.get(self.raw["dtype"])
        if dtype is None and (required or value is not None):
            self.wrong("dtype", "FP32, FP16 or BF16")
        return dtype

    def size(self, key: str, required: bool) -> Size | None:
        value: Any = self.raw.get(key)
        size: Size | None = None
        if (is_integer(value) and value >= 1) or (isinstance(value, str) and _SYMBOL.fullmatch(value)):
            size = value
        elif required or value is not None:
            self.wrong(key, 'an integer of 1 or more, or a symbol such as "R"')
        return size

    def scalar(self, key: str) -> Const | None:
        value = self.raw.get(key)
        if value is None or value in ("inf", "-inf"):
            return const(F32, float(value or 0))
        if is_integer(value):
            return const(F32, float(max(-(2**128), min(value, 2**128))))
        if isinstance(value, float) and not math.isnan(value):
            return const(F32, value)
        self.wrong(key, 'a number, "inf" or "-inf"')
        return None

    def operand_ids(self) -> list[Any] | None:
        value = self.raw.get("inputs")
        if value is None:
            return []
        if not isinstance(value, list):
            self.wrong("inputs", "a list of node ids")
            return None
        count = len(value)
        while count and is_integer(value[count - 1]) and value[count - 1] == -1:
            count -= 1
        return value[:count]
