"""Arrays in JSON: numbers, nested lists, or objects with a dtype and a shape."""

import base64
import itertools
import json
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphkiln_service.arrays.memory import MAX_RANK, NUMPY, Shape, Space, Span, Tensor, is_shape, narrow, widen
from graphkiln_service.errors import ServiceError, invalid, malformed, too_large

_NON_FINITE = {"NaN": math.nan, "Infinity": math.inf, "-Infinity": -math.inf}
_BYTES_PER_NUMBER = 20  # a float's digits and its comma, roughly


def parse(data: bytes | memoryview, what: str, keep_constants: bool = False) -> Any:
    """A bare NaN or Infinity becomes its string, so that a float that is infinite can only be an overflow."""
    try:
        return json.loads(bytes(data), parse_constant=None if keep_constants else str)
    except RecursionError:
        raise ServiceError("too-large", f"{what} is nested too deeply") from None
    except ValueError as error:
        raise malformed(f"{what} is not JSON: {error}") from None


def parse_request(data: memoryview, keep_constants: bool = False) -> dict[str, Any]:
    request = parse(data, "the body", keep_constants)
    if not isinstance(request, dict) or not isinstance(request.get("inputs", {}), dict):
        raise invalid('the body must be an object with "kernel" or "graph", and an object "inputs"')
    if unknown := sorted(request.keys() - {"kernel", "graph", "inputs"}):
        raise invalid(f'the body has the unknown key {unknown[0]!r}; it takes "kernel" or "graph", and "inputs"')
    return request


def read(name: str, value: object, dtype: str, space: Space) -> Tensor:
    """`dtype` is the argument's, which plain numbers take."""
    if isinstance(value, dict):
        return _read_typed(name, value, space)
    shape, items = _flatten(name, value)
    return space.store(dtype, shape, _convert(name, items, dtype))


def _read_typed(name: str, value: dict[str, Any], space: Space) -> Tensor:
    dtype, shape = value.get("dtype"), value.get("shape")
    if not isinstance(dtype, str) or dtype not in NUMPY:
        raise invalid(f'{name!r} needs a "dtype", one of {", ".join(NUMPY)}')
    if not isinstance(shape, list) or not is_shape(shape):
        raise invalid(f'{name!r} needs a "shape": a list of at most {MAX_RANK} sizes')
    count = math.prod(shape)
    if isinstance(value.get("base64"), str):
        try:
            data = base64.b64decode("".join(value["base64"].split()), validate=True)
        except ValueError as error:
            raise malformed(f"{name!r} is not base64: {error}") from None
        if len(data) != count * NUMPY[dtype].itemsize:
            raise invalid(f"{name!r} has {len(data)} bytes, which doesn't match {dtype}{shape}")
        return Tensor(dtype, tuple(shape), space.region, *space.put(data))
    if "data" not in value:
        raise invalid(f'{name!r} needs its bytes as the string "base64", or its values as "data"')
    nesting, items = _flatten(name, value["data"])
    if len(items) != count or (count and len(nesting) > 1 and list(nesting) != shape):
        raise invalid(f"{name!r} has data of shape {list(nesting)}, which doesn't match {shape}")
    return space.store(dtype, tuple(shape), _convert(name, items, dtype))


def _flatten(name: str, value: object) -> tuple[Shape, list[Any]]:
    shape: list[int] = []
    level: list[Any] = [value]
    while level and isinstance(level[0], list):
        if set(map(type, level)) != {list} or len(set(map(len, level))) != 1:
            raise invalid(f"{name!r} is ragged: its lists at depth {len(shape)} differ in length")
        if len(shape) == MAX_RANK:
            raise invalid(f"{name!r} has more than {MAX_RANK} dimensions")
        shape.append(len(level[0]))
        level = list(itertools.chain.from_iterable(level))
    return tuple(shape), level


def _convert(name: str, items: list[Any], dtype: str) -> NDArray[Any]:
    convert = _floats if "float" in dtype else _integers
    values = convert(items, dtype)
    if values is not None:
        return values
    while len(items) > 1:  # halving finds the culprit at the speed of the conversion
        half = items[: len(items) // 2]
        items = half if convert(half, dtype) is None else items[len(half) :]
    raise invalid(f"{name!r} is {dtype}, which can't hold {json.dumps(items[0])[:80]}")


def _floats(items: list[Any], dtype: str) -> NDArray[Any] | None:
    types = set(map(type, items))
    if not types <= {int, float, str}:
        return None
    words = [item for item in items if type(item) is str] if str in types else []
    if not _NON_FINITE.keys() >= set(words):
        return None
    try:
        wide = np.array([_NON_FINITE.get(item, item) for item in items] if words else items, np.float64)
    except OverflowError:
        return None
    with np.errstate(all="ignore"):
        values = narrow(wide, dtype)
        return values if np.count_nonzero(~np.isfinite(widen(values, dtype))) == len(words) else None


def _integers(items: list[Any], dtype: str) -> NDArray[Any] | None:
    types = set(map(type, items))
    if not types <= ({int, float, bool} if dtype == "bool" else {int, float}):
        return None
    # Beyond 2**53 a float is no longer the integer that was written.
    if float in types and not all(x.is_integer() and abs(x) < 2**53 for x in items if type(x) is float):
        return None
    low, high = (0, 1) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    if items and not low <= min(items) <= max(items) <= high:
        return None
    return np.array(list(map(int, items)) if float in types else items, NUMPY[dtype])


def write(kernel: str, tensors: Mapping[str, Tensor], space: Space, limit: int) -> list[Span]:
    # An empty array still costs a list for each index ahead of its zero.
    if sum(math.prod(max(size, 1) for size in t.shape) for t in tensors.values()) * _BYTES_PER_NUMBER > limit:
        raise too_large("the answer as JSON (safetensors and .npz have no such limit)", limit, "max_json_bytes")
    outputs = {name: {"dtype": t.dtype, "shape": t.shape, "data": _lists(t)} for name, t in tensors.items()}
    text = json.dumps({"kernel": kernel, "outputs": outputs}, separators=(",", ":"), allow_nan=False)
    return [space.put(text.encode())]


def _lists(tensor: Tensor) -> object:
    values = tensor.flat()
    if tensor.dtype == "bool":
        values = values.view(np.uint8) != 0
    elif "float" in tensor.dtype:
        with np.errstate(all="ignore"):
            values = wide = widen(values, tensor.dtype).astype(np.float64)
        if not np.isfinite(wide).all():
            values = wide.astype(object)
            values[np.isnan(wide)] = "NaN"
            values[wide == math.inf] = "Infinity"
            values[wide == -math.inf] = "-Infinity"
    return values.reshape(tensor.shape).tolist()
