"""Every key in the shared cache. Braces make a hash tag, which keeps related keys on one node of a Redis Cluster."""

# Releases that store different things under one key must differ here, since they may share a Redis.
VERSION = 1

PROBE = f"gk:{VERSION}:probe"
ARRAY_INDEX = f"gk:{VERSION}:arrays"


def key(digest: str, kind: str) -> str:
    return f"gk:{VERSION}:{{{digest}}}:{kind}"


def probe_beside(other: str) -> str:
    """A key to test with, on the node that holds the other one."""
    return key(other.partition("{")[2].partition("}")[0] or other, "probe")


def array_pieces(digest: str, count: int) -> list[str]:
    return [key(digest, f"arrays:{number}") for number in range(count)]


def is_digest(text: str) -> bool:
    return len(text) == 64 and not text.strip("0123456789abcdef")
