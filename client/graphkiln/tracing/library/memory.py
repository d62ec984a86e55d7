"""Views, and writing through them."""

from collections.abc import Callable
from typing import Any

from graphkiln.errors import TraceError
from graphkiln.tracing.tensor import Tensor
from graphkiln.tracing.trace import current, node, stretched, wrap
from graphkiln_compiler.graph.primitives import views
from graphkiln_compiler.graph.primitives.indexing import scatter
from graphkiln_compiler.graph.primitives.strides import updated, window_of
from graphkiln_compiler.graph.tensor import Tensor as Node
from graphkiln_compiler.ir.index import ONE, ZERO

_DOUBT = (
    "whether NumPy's reshape is a view here depends on how it laid out a result, so an update may or may not reach it. "
    "Reshape a .copy()"
)


def view(x: Tensor, step: Callable[[Node], Node], lock: str = "") -> Tensor:
    cell = wrap(x._read(), x.dtype)._cell if x._is_scalar else x._cell
    found = Tensor(x._trace, cell, x.dtype, (step,) if x._is_scalar else (*x._steps, step))
    found._lock = lock or x._lock
    return found._as_scalar(x._is_scalar)


def _positions(x: Tensor) -> tuple[Node, Node]:
    """Those of all its cell's elements, and those of its own."""
    base = x._cell.node
    every = views.reshape(base.graph.iota(base.size), base.shape)
    return every, x._viewing(every)


def is_shuffled(x: Tensor) -> bool:
    """Whether results that follow its layout may be in another order than C."""
    if not x._steps or x.ndim < 2:
        return x._cell.is_shuffled and x.ndim > 1
    strides = [abs(n) for n in map(x._trace.sizes.value, window_of(_positions(x)[1]).strides) if n]
    return x._cell.is_shuffled or strides != sorted(strides, reverse=True)


def reshaped(x: Tensor, shape: tuple[Any, ...], only_dense: bool = False) -> Tensor:
    """A view where NumPy gives one, and otherwise a copy."""
    value, own = views.reshape(x._read(), shape), _positions(x)[1]
    if x._cell.is_shuffled and [n for n in x._sizes if n != ONE] != [n for n in value.shape if n != ONE]:
        return _doubtful(x, value)
    is_copied = views.contiguous(own) is not own if only_dense else not views.reshaped_in_place(own, value.shape)
    if is_copied and not _fits_in_this_call(own, value, only_dense):
        return wrap(value, x.dtype)
    return view(x, lambda whole: views.reshape(whole, value.shape))


def _fits_in_this_call(own: Node, value: Node, only_dense: bool) -> bool:
    """Strides may allow the view for these sizes and not for all."""
    example, graph = current().sizes.value, own.graph
    shape, strides, wanted = (
        graph.shape([abs(example(n)) for n in part]) for part in (*window_of(own)[:2], value.shape)
    )
    signs = [1 if example(n) >= 0 else -1 for n in window_of(own).strides]
    fixed = views.view(graph.iota(1), shape, [n * sign for n, sign in zip(strides, signs, strict=True)], ZERO)
    return views.contiguous(fixed) is fixed if only_dense else views.reshaped_in_place(fixed, wanted) is not None


def _doubtful(x: Tensor, value: Node) -> Tensor:
    """As a view and as a copy it is the same, until either array is updated."""
    cell, before = x._cell, x._cell.node

    def step(whole: Node) -> Node:
        if cell.node is not before:
            raise TraceError(_DOUBT)
        return views.reshape(whole, value.shape)

    return view(x, step, _DOUBT)


def fitted(value: Node, shape: tuple[Any, ...]) -> Node:
    """For an assignment, which may also drop leading axes of size 1."""
    return stretched(views.squeeze(value, range(max(value.rank - len(shape), 0))), shape)


def store(target: Any, value: Any) -> Tensor:
    """Writes over a tensor, and so over every view of it."""
    if not isinstance(target, Tensor):
        raise TraceError(
            "only the function's own arrays can be written to. Pass the array in, make it with "
            "np.zeros(shape, like=tensor), or write `a = a + x`"
        )
    if target._is_scalar or target._lock:
        raise TraceError(target._lock or "a NumPy scalar can't be written to. Pass a 0-d array, or write `a = a + x`")
    if target._cell.scope is not current().scopes[-1]:
        raise TraceError(
            "the body of a loop or a branch updates an array from outside of it. Pass that array in as its state"
        )
    values = fitted(node(value, target.dtype), target._sizes)
    if values is not target._read() and 0 not in target._example:  # `x[a:b] += y` ends by assigning a view to itself
        target._cell.node = _written(target, values) if target._steps else values
    return target


def _written(target: Tensor, values: Node) -> Node:
    base, (every, own) = target._cell.node, _positions(target)
    if views.base_of(own) is not views.base_of(every):  # an index came from data
        return views.reshape(scatter(views.reshape(base, [None]), [own], values), base.shape)
    order = views.memory_order(own)
    own, values = views.transpose(own, order), views.transpose(values, order)
    return views.reshape(values, base.shape) if views.is_whole(own) else updated(base, window_of(own), values)
