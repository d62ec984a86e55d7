"""What travels between the HTTP process and a worker: a JSON message and a blob.

Nothing is pickled, since the HTTP process must be safe from a worker that a kernel has taken over.
"""

import json
import struct
from typing import Any

Message = dict[str, Any]

_HEAD = struct.Struct("<QQ")
_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode
_decode = json.JSONDecoder().raw_decode

READ_SIZE = 64 << 10
MAX_FDS = 32


def pack(message: Message, blob: bytes = b"") -> bytes:
    text = _encode(message).encode()
    return _HEAD.pack(len(text), len(blob)) + text + blob


def take(buffer: bytearray) -> tuple[Message, bytes] | None:
    """Removes the first frame from the buffer, if it is all there."""
    if len(buffer) < _HEAD.size:
        return None
    text_size, blob_size = _HEAD.unpack_from(buffer)
    middle = _HEAD.size + text_size
    end = middle + blob_size
    if len(buffer) < end:
        return None
    frame = _decode(buffer[_HEAD.size : middle].decode())[0], bytes(buffer[middle:end])
    del buffer[:end]
    return frame
