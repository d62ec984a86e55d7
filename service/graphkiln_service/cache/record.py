"""A compiled kernel as one run of bytes: the length of a JSON index, the index, then each file, deflated.

This is a stored format. A change to it, or to how its evidence and object are used, needs a new `keys.VERSION`.
"""

import json
import zlib
from collections.abc import Mapping
from typing import Any


class Record:
    def __init__(self, packed: bytes) -> None:
        self._start = 8 + int.from_bytes(packed[:8], "little")
        index = json.loads(packed[8 : self._start])
        self.packed = packed
        self.manifest: dict[str, Any] = index["manifest"]
        self.evidence: dict[str, Any] = index["evidence"]
        self.timings: dict[str, float] = index["timings"]  # seconds in each stage of the compile
        self.files: dict[str, list[int]] = index["files"]

    @staticmethod
    def pack(
        manifest: Mapping[str, Any],
        evidence: Mapping[str, Any],
        timings: Mapping[str, float],
        files: Mapping[str, bytes],
    ) -> bytes:
        spans, body = {}, bytearray()
        for kind, data in files.items():
            start = len(body)
            body += zlib.compress(data, 1)
            spans[kind] = [start, len(body)]
        index = json.dumps({"manifest": manifest, "evidence": evidence, "timings": timings, "files": spans}).encode()
        return len(index).to_bytes(8, "little") + index + body

    def file(self, kind: str) -> bytes:
        start, end = self.files[kind]
        return zlib.decompress(self.packed[self._start + start : self._start + end])
