"""What a run means by its arguments and its result code, alike on a server and in a caller's process."""

from collections.abc import Iterable, Mapping, Sequence

from graphkiln_compiler.errors import ArgumentError
from graphkiln_compiler.ir.statements import Fault
from graphkiln_compiler.ir.types import DTYPES
from graphkiln_compiler.signature import Argument, Signature
from graphkiln_compiler.sizes.bindings import Shape
from graphkiln_compiler.sizes.resolver import received

STOPPED = Fault.STOPPED.value
_NAMES_SHOWN = 20


def listed(names: Iterable[str]) -> str:
    everything = list(names)
    more = len(everything) - _NAMES_SHOWN
    return (", ".join(map(repr, everything[:_NAMES_SHOWN])) or "none") + (f" and {more} more" if more > 0 else "")


def chosen_results(results: Sequence[str], wanted: Iterable[str] | None) -> list[str]:
    if wanted is None:
        return list(results)
    # A name may itself hold a comma.
    names = [name for entry in wanted for name in ([entry] if entry in results else entry.split(",")) if name]
    for name in names:
        if name not in results:
            raise ArgumentError(f"`outputs` names {name!r}; the kernel's results are {listed(results)}")
    return names


def check_shape(argument: Argument, shape: Shape, is_weight: bool = False) -> None:
    """What is not the resolver's to judge."""
    if argument.kind == "scalar" and shape:
        raise ArgumentError(f"{argument.name!r} is a scalar, and was sent with the shape {list(shape)}")
    if is_weight and shape != argument.shape:
        wanted = list(argument.shape or ())
        raise ArgumentError(f"{argument.name!r} has the shape {list(shape)}, and the kernel takes {wanted}")


def size_bytes(argument: Argument, value: int) -> bytes:
    dtype = DTYPES[argument.dtype]
    if not dtype.lowest <= value <= dtype.highest:
        raise ArgumentError(f"{argument.name!r} is {dtype.name}, which can't hold the size {value}")
    return value.to_bytes(dtype.size, "little", signed=value < 0)


_REFUSED_DATA = (
    ". In NumPy code, this stands for data that NumPy raises an error for, such as a singular matrix, the maximum of"
    " an empty selection or an index out of range. Call the plain function on the same arrays to see which"
)


def _own_array(signature: Signature, site: int) -> str:
    evidence = signature.evidence
    arrays: Mapping[str, list[int]] = evidence.get("sites", {}) if "ranks" in evidence else {}
    return " or ".join(name for name, sites in arrays.items() if site in sites) or "a temporary array"


def explain(
    signature: Signature, code: int, details: Sequence[int], room: str, shapes: Mapping[str, Shape]
) -> tuple[str, str]:
    """An error's code and its words, from a kernel's result and the fault's four fields in `gk_run`."""
    arguments, (position, index, extent, site) = signature.arguments, details
    array = repr(arguments[position].name) if 0 <= position < len(arguments) else _own_array(signature, site)
    match Fault(code):
        case Fault.OUT_OF_BOUNDS:
            # An array that may have any shape is often just too short for the sizes that came with it.
            is_free = (
                0 <= position < len(arguments) and arguments[position].role != "out" and "walks" in signature.evidence
            )
            given = f". {received(shapes)}" * is_free
            # The tracer spells each of NumPy's tests on data as this very access.
            is_test = signature.format == "trace" and position < 0 and index == extent == 1
            cause = _REFUSED_DATA * is_test
            return "out-of-bounds", f"index {index} is outside {array}, whose extent is {extent}{given}{cause}"
        case Fault.DIVISION_BY_ZERO:
            return "division-by-zero", "the kernel divided an integer by zero"
        case Fault.DIVERGENT_BARRIER:
            return "divergent-barrier", "some units of a cube reached a barrier, and others did not"
        case Fault.ASSERTION_FAILED if 0 < index <= len(signature.assertions):
            return "invalid-arguments", f"an assertion of the graph failed: {signature.assertions[index - 1]}"
        case Fault.MEMORY_LIMIT:
            return "memory-limit", f"a temporary array doesn't fit in {room}"
    return "invalid-arguments", f"the kernel refused {array if position >= 0 else 'its arguments'}"
