"""The text of constant nodes."""

import math
import re

from graphkiln_compiler.frontends.sdfg.problems import Invalid, quote
from graphkiln_compiler.ir.expressions import Const, const
from graphkiln_compiler.ir.types import DTYPES, F32, DType

_NAMED: dict[str, int | float] = {"true": 1, "false": 0, "infinity": float("inf"), "inf": float("inf")}
_NAMED |= {"nan": float("nan"), "m_pi": math.pi, "m_e": math.e}
_NAMED |= {f"{name}_min": t.lowest for name, t in DTYPES.items() if t.is_integer}
_NAMED |= {f"{name}_max": t.highest for name, t in DTYPES.items() if t.is_integer}
_INTEGER = re.compile(r"([0-9]{1,30}|0x[0-9a-f]{1,16})u?l{0,2}")
_REAL = re.compile(r"((?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:e[-+]?[0-9]+)?)(f?)")


def read_constant(text: str, dtype: DType) -> Const:
    """The literal, converted as `assign` would convert it."""
    word = text.strip().lower()
    negative = word.startswith("-")
    word = word[1:] if word.startswith(("-", "+")) else word
    if word in _NAMED:
        value = _NAMED[word]
    elif match := _INTEGER.fullmatch(word):
        value = int(match[1], 16 if "x" in word else 10)
    elif match := _REAL.fullmatch(word):
        value = const(F32, float(match[1])).value if match[2] else float(match[1])
    else:
        raise Invalid(f"the constant {quote(text)} is not a number")
    value = -value if negative else value
    if isinstance(value, float) and dtype.is_integer:
        value = 0 if value != value else int(max(dtype.lowest, min(dtype.highest, value)))
    return const(dtype, float(value) if dtype.is_float else value)
