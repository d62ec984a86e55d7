"""Safetensors, in place. The library copies every tensor in both directions, so the header is handled here."""

import json
import math
from collections.abc import Mapping
from functools import lru_cache

from graphkiln_service.arrays.memory import NUMPY, Region, Shape, Space, Span, Tensor, is_shape
from graphkiln_service.errors import ServiceError, invalid, malformed
from graphkiln_service.media import ALIGNMENT

_DTYPES = {
    "BOOL": "bool",
    "BF16": "bfloat16",
    "C64": "complex64",
    "C128": "complex128",  # ours: the library has no tag for it
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}
_TAGS = {dtype: tag for tag, dtype in _DTYPES.items()}
_METADATA = "__metadata__"
_LARGEST_HEADER = 16 << 20
_SMALL_HEADER = 4096

Entry = tuple[str, str, Shape, int, int]  # name, dtype, shape, start, end


def is_file(data: memoryview) -> bool:
    return bytes(data[8:9]) == b"{" and int.from_bytes(data[:8], "little") <= len(data) - 8


def read(region: Region, start: int, end: int) -> dict[str, Tensor]:
    size = int.from_bytes(region.view[start : min(start + 8, end)], "little")
    data = start + 8 + size
    if data > end:
        raise _bad("its header would run past its end, so it is another kind of file or is cut short")
    if size > _LARGEST_HEADER:
        raise ServiceError("too-large", f"the safetensors header is over the limit of {_LARGEST_HEADER} bytes")
    parse = _parse_small if size <= _SMALL_HEADER else _parse
    return {
        name: Tensor(dtype, shape, region, data + first, last - first)
        for name, dtype, shape, first, last in parse(bytes(region.view[start + 8 : data]), end - data)
    }


def _parse(text: bytes, data_size: int) -> list[Entry]:
    try:
        header = json.loads(text.decode())
    except (ValueError, RecursionError) as error:
        raise _bad(f"its header is not JSON ({error})") from None
    if not isinstance(header, dict):
        raise _bad("its header is not a JSON object")
    entries = [_entry(name, fields) for name, fields in header.items() if name != _METADATA]
    position = 0
    for name, _, _, first, last in sorted(entries, key=lambda entry: entry[3:]):
        if first != position:  # kernels rely on arguments that don't overlap
            raise _bad(f"{name!r} starts at byte {first}, and the tensor before it ends at {position}")
        position = last
    if position != data_size:
        raise _bad(f"its header describes {position} bytes of data, and {data_size} follow")
    return entries


_parse_small = lru_cache(maxsize=256)(_parse)


def _entry(name: str, fields: object) -> Entry:
    match fields:
        case {"dtype": str(tag), "shape": list(shape), "data_offsets": [first, last]} if (
            is_shape(shape) and is_shape((first, last)) and first <= last
        ):
            if tag not in _DTYPES:  # no kernel takes it, which matters only once it is bound to an argument
                return name, f"of the safetensors dtype {tag!r}", tuple(shape), first, last
            if math.prod(shape) * NUMPY[_DTYPES[tag]].itemsize != last - first:
                raise _bad(f"{name!r} has {last - first} bytes, which doesn't match {tag}{shape}")
            return name, _DTYPES[tag], tuple(shape), first, last
    raise _bad(f"{name!r} needs a dtype, a shape and two data_offsets")


def _bad(reason: str) -> ServiceError:
    return malformed(f"the body is not safetensors: {reason}")


def write(tensors: Mapping[str, Tensor], space: Space) -> list[Span]:
    if _METADATA in tensors:
        raise invalid(f"safetensors can't hold an array named {_METADATA!r}; ask for JSON with the Accept header")
    header, names = lay_out({name: (tensor.dtype, tensor.shape) for name, tensor in tensors.items()})
    return [space.put(header), *((tensors[name].offset, tensors[name].size) for name in names)]


def lay_out(types: Mapping[str, tuple[str, Shape]]) -> tuple[bytes, list[str]]:
    """The start of a file with arrays of these dtypes and shapes, and the order in which their bytes follow.

    A file has no gaps. In this order each array is aligned as well as its size allows, for a reader that maps it.
    """
    sizes = {name: math.prod(shape) * NUMPY[dtype].itemsize for name, (dtype, shape) in types.items()}
    header, position = {}, 0
    for name in sorted(sizes, key=lambda name: -math.gcd(sizes[name], ALIGNMENT)):
        offsets = (position, position := position + sizes[name])
        header[name] = {"dtype": _TAGS[types[name][0]], "shape": types[name][1], "data_offsets": offsets}
    text = json.dumps(header).encode()
    text += b" " * (-(8 + len(text)) % ALIGNMENT)
    return len(text).to_bytes(8, "little") + text, list(header)
