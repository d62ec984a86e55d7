"""Signs what goes into a store and checks what comes out, since a kernel is native code."""

import hashlib
import hmac
import logging

from graphkiln_service.cache.store import Store

log = logging.getLogger("graphkiln")

_TAG_SIZE = hashlib.sha256().digest_size
_LARGEST_VALUE = 32 << 20  # anything larger would hold up Redis for everyone


class SignedStore:
    """With an empty secret the tag is a checksum: it catches damage, but anyone can forge it."""

    def __init__(self, store: Store, secret: bytes) -> None:
        self._store = store
        self._secret = secret

    async def get(self, key: str) -> bytes | None:
        stored = await self._store.get(key)
        if stored is None:
            return None
        value = stored[_TAG_SIZE:]
        if hmac.compare_digest(stored[:_TAG_SIZE], self._tag(key, value)):
            return value
        log.warning("%s is damaged or was signed with another key, and counts as a miss", key)
        return None

    async def put(self, key: str, value: bytes) -> bool:
        return len(value) <= _LARGEST_VALUE and await self._store.put(key, self._tag(key, value) + value)

    def _tag(self, key: str, value: bytes) -> bytes:
        # The key is signed too, so that one kernel's bytes can't be passed off as another's.
        tag = hmac.new(self._secret, key.encode() + b"\0", hashlib.sha256)
        tag.update(value)
        return tag.digest()
