"""`x[mask]`. Its size depends on data, but many of its uses don't need that: it is kept as all of `x` and the mask."""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from graphkiln.errors import TraceError
from graphkiln.tracing.library.memory import store
from graphkiln.tracing.library.promotion import is_float
from graphkiln.tracing.library.reductions import checked
from graphkiln.tracing.library.registry import Operand, define, defines, sized_by_data
from graphkiln.tracing.tensor import Tensor, TracedArray
from graphkiln.tracing.trace import tensor, weakly
from graphkiln.tracing.trees import is_number

RULES: dict[str, Callable[..., Any]] = {}  # for the other functions that take a selection
_ELEMENTWISE = ("np.astype", "np.clip", "np.where", "np.round", "np.around", "np.isclose")


class Selection(TracedArray):
    """It can go through element-wise work, be reduced, or be assigned through the same mask."""

    __slots__ = ("_axis", "_data", "_mask")

    def __init__(self, data: Any, axis: int, mask: Any) -> None:
        self._trace, self._data, self._axis, self._mask = data._trace, data, axis, mask

    @classmethod
    def of(cls, x: Tensor, axis: int, mask: Any) -> "Selection":
        before, after = x.shape[:axis], x.shape[axis + mask.ndim :]
        whole: Any = np.broadcast_to(
            x, (*before, *mask.shape, *after)
        )  # the mask's symbols, so that selections can meet
        return cls(whole.copy().reshape(*before, mask.size, *after), axis, mask.flatten())

    @property
    def dtype(self) -> Any:
        return self._data.dtype

    @property
    def ndim(self) -> int:
        return int(self._data.ndim)

    @property
    def shape(self) -> tuple[Any, ...]:
        """The count of the selected ones is a tensor."""
        count = weakly(tensor(np.count_nonzero(self._mask)))
        return tuple(count if axis == self._axis else size for axis, size in enumerate(self._data.shape))

    @property
    def size(self) -> Any:
        return math.prod(self.shape)

    @property
    def T(self) -> "Selection":
        return Selection(self._data.T.copy(), self.ndim - 1 - self._axis, self._mask)

    def _whole(self, *_: object, **__: object) -> NoReturn:
        raise sized_by_data(
            "x[mask] or np.nonzero(mask)", "gk.where(mask, a, b), or reduce it, or assign it through the same mask"
        )

    __setitem__ = __iter__ = __len__ = _whole

    def __getitem__(self, key: Any) -> Any:
        """Some of the selected ones by number, or a part of each of them."""
        first, *rest = key if isinstance(key, tuple) and key else (key,)
        if self._axis or not all(x is None or isinstance(x, int | slice) for x in rest):
            self._whole()
        if isinstance(first, slice) and first == slice(None):
            return Selection(self._data[key], 0, self._mask)
        if isinstance(first, Selection) and first.dtype == bool and first.ndim == 1:
            return Selection(self._data[(slice(None), *rest)], 0, self._mask & self._aligned(first))
        if not isinstance(first, int | np.integer | list | Tensor) or tensor(first).dtype.kind not in "iu":
            self._whole()
        numbers, count = tensor(first).astype(int), self.shape[0]
        numbers = checked(np.where(numbers < 0, numbers + count, numbers), (-count <= numbers) & (numbers < count))
        return self._data[(np.searchsorted(self._mask.cumsum(), numbers, "right"), *rest)]

    @property
    def _spread(self) -> Any:
        return self._mask[(..., *[None] * (self.ndim - 1 - self._axis))]

    def _filled(self, value: Any) -> Any:
        """All of the data, with this in place of what isn't selected."""
        return np.where(self._spread, self._data, tensor(value).astype(self.dtype))

    def _aligned(self, x: Any) -> Any:
        """An operand that goes with all of the data."""
        behind = self.ndim - self._axis
        if isinstance(x, Selection):
            if x._mask._read() is not self._mask._read() or x.ndim - x._axis != behind:
                raise TraceError(
                    "x[mask] and y[other_mask] may differ in size. Use one mask for both, or np.where(mask, a, b)"
                )
            return x._data
        if isinstance(x, Tensor | np.ndarray | list) and (y := tensor(x)).ndim >= behind and y._example[-behind] != 1:
            self._whole()
        return x

    def assign(self, target: Tensor, value: Any) -> None:
        value = self._aligned(value)
        value = (
            value
            if is_number(value) and not is_float(self.dtype) and type(value) is int
            else tensor(value).astype(self.dtype)
        )
        store(target, np.where(self._spread, value, self._data).astype(self.dtype).reshape(target.shape))

    def _apply(self, name: str, args: Sequence[Any], options: Mapping[str, Any]) -> Any:
        call = self._trace.call
        if name in _ELEMENTWISE or (name == "ufunc" and args[1] == "__call__" and not args[0].signature):
            (out,) = options.get("out", [None])
            rest = {key: self._aligned(x) for key, x in options.items() if key != "out"}
            data = call(name, list(map(self._aligned, args)), rest)
            if isinstance(data, tuple) or not isinstance(out, Selection | None):
                self._whole()
            if out is None:
                return Selection(data, data.ndim - self.ndim + self._axis, self._mask)
            out._data = (
                store(out._data.copy(), data) if np.can_cast(data.dtype, out.dtype, "same_kind") else self._whole()
            )
            return out
        if name == "ufunc" and args[0] is np.matmul and args[1] == "__call__":
            name, args = "np.matmul", args[2:]
        rule = RULES.get(name, self._whole)
        try:
            inspect.signature(rule).bind(*args, **options)
        except TypeError:
            self._whole()
        return rule(*args, **options)


@defines("nonzero")
def nonzero(a: Operand) -> Any:
    if not a.ndim:
        raise ValueError("np.nonzero takes an array of at least one axis")
    grids: Any = np.meshgrid(*(np.arange(size, like=a) for size in a.shape), indexing="ij")
    return tuple(Selection.of(grid, 0, a.astype(bool)) for grid in grids)


@defines("argwhere")
def argwhere(a: Operand) -> Any:
    places = nonzero(a)
    return Selection(np.stack([x._data for x in places], -1), 0, places[0]._mask)


define("flatnonzero", lambda a: nonzero(a.ravel())[0])
define("extract", lambda condition, arr: tensor(arr).ravel()[tensor(condition).ravel().astype(bool)])
