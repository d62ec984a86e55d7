"""The media types of arrays, and the choice among them."""

from functools import lru_cache

SAFETENSORS = "application/x-safetensors"
MULTIPART = "multipart/form-data"
NPZ = "application/x-npz"
JSON = "application/json"

DEFAULT_ANSWER = {SAFETENSORS: SAFETENSORS, MULTIPART: NPZ, JSON: JSON}

ALIGNMENT = 64  # of arrays in shared memory: a cache line, and the widest vector


def bare(content_type: str) -> str:
    return content_type.partition(";")[0].strip().lower()


@lru_cache(maxsize=64)
def choose_answer(request_type: str, accept: str) -> str:
    """The type that `Accept` ranks highest. Ties, and a header that names none of ours, go to the default."""
    ranks = {bare(entry): _quality(entry) for entry in accept.split(",")}
    otherwise = ranks.get("application/*", ranks.get("*/*", 0.0))
    candidates = (DEFAULT_ANSWER[request_type], SAFETENSORS, NPZ, JSON)
    return max(candidates, key=lambda media: (ranks.get(media, otherwise), ranks.get(media, 0) > 0))


def _quality(entry: str) -> float:
    try:
        return float(entry.replace(" ", "").partition(";q=")[2] or 1)
    except ValueError:
        return 1.0


def safetensors_shift(start: bytes) -> int:
    """Where to put a safetensors file that starts with these bytes, so that its data begins aligned."""
    return -(8 + int.from_bytes(start[:8], "little")) % ALIGNMENT
