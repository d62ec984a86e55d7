"""All that the scopes of CubeCL 0.8, 0.9 and 0.10 spell differently. The rest of the front end sees 0.8's spelling.

No spelling means two things, so each is taken in a file of any version. What a release only added is not here.
"""

from graphkiln_compiler.frontends.cubecl.json_nodes import Node

_RELEASES = ("0.7.", "0.8.", "0.9.", "0.10.")  # 0.7 has the IR of 0.8
_RENAMED = {
    "Constant": "ConstantScalar",
    "SharedArray": "SharedMemory",
    "Marker": "Free",
    "SyncAsyncProxyShared": "SyncProxyShared",
    "Vector": "Line",
    "InitVector": "InitLine",
}
_U32 = {"Scalar": {"Scalar": {"UInt": "U32"}}}
# In 0.8 a barrier is for all units, and it doesn't matter which of them sets it up.
_IMPLIED = {
    "arrival_count": {"kind": {"Builtin": "CubeDim"}, "ty": _U32},
    "is_elected": {"kind": {"Constant": {"UInt": 1}}, "ty": _U32},
}


def check_release(node: Node) -> None:
    if not node.text().startswith(_RELEASES):
        raise node.error(f"the kernel is from CubeCL {node.value[:40]}; this server reads 0.8 to 0.10", "unsupported")


def variant(node: Node) -> tuple[str, Node]:
    name, payload = node.variant()
    return _RENAMED.get(name, name), payload


def operand(fields: Node, key: str) -> Node:
    return Node(_IMPLIED[key], fields, key) if key in _IMPLIED and fields[key].is_null else fields[key]


def number(constant: Node) -> Node:
    """0.8 puts its type beside it."""
    return constant.items(2)[0] if isinstance(constant.value, list) else constant


def line_size(access: Node) -> Node:
    return access["line_size" if access["vector_size"].is_null else "vector_size"]


def barrier_level(barrier: Node) -> str:
    """One of Unit, Cube and CubeCoop. In 0.8 a variable's kind has the level, and later its type."""
    kind, payload = barrier["kind"].variant()
    level = payload["level"] if kind == "Barrier" else barrier["ty"]["Scalar"]["Opaque"]["Barrier"]
    name = level.variant()[0].removesuffix("Manual")
    if name not in ("Unit", "Cube", "CubeCoop"):
        raise level.wrong("the level of a barrier")
    return name


def is_barrier_state(variable: Node) -> bool:
    """Whether it is a barrier or a token, which since 0.9 can be copied and indexed like a value."""
    name, payload = variable["ty"].variant()
    return payload.value == "BarrierToken" or (name == "Scalar" and payload.variant()[0] == "Opaque")
