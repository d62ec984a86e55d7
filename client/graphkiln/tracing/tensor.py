"""What a traced function gets in place of an array."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from graphkiln.errors import TraceError
from graphkiln.tracing.nodes import DType, Node, Shape, Trace, arranged, transposed

_ALL = slice(None)


class _NoAttribute(TraceError, AttributeError):
    """Both, so that `hasattr` still works."""


def _in_place(name: str) -> Callable[[Tensor, Any], Any]:
    """A NumPy scalar can't change: Python takes `total += x` for `total = total + x`."""
    update = getattr(NDArrayOperatorsMixin, name)
    return lambda self, other: NotImplemented if self._is_scalar else update(self, other)


class Tensor(NDArrayOperatorsMixin):
    """A shape and a dtype with no data. Its operators and methods are NumPy's, and record what they would compute."""

    __slots__ = ("_base", "_flipped", "_is_scalar", "_trace", "_value", "dtype", "shape")

    def __init__(self, trace: Trace, value: Node, shape: Shape, dtype: DType) -> None:
        self.shape = shape
        self.dtype = dtype
        self._trace = trace
        self._value = value  # its elements in C order, as a matrix of any shape; in a view, only as they first were
        self._base: Tensor | None = None
        self._flipped = False
        self._is_scalar = not shape  # as most of NumPy's 0-d results are; those that are arrays say so

    __iadd__, __isub__, __imul__ = _in_place("__iadd__"), _in_place("__isub__"), _in_place("__imul__")
    __itruediv__, __ipow__ = _in_place("__itruediv__"), _in_place("__ipow__")
    __iand__, __ior__, __ixor__ = _in_place("__iand__"), _in_place("__ior__"), _in_place("__ixor__")

    def __repr__(self) -> str:
        return f"Tensor({self.dtype}{list(self.shape)})"

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of a 0-d tensor")
        return self.shape[0]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def T(self) -> Tensor:
        if self.ndim > 2:
            raise TraceError(f"a trace transposes matrices only, not {self.shape}. Transpose before the call")
        return self._view(self.shape[::-1], flipped=self.ndim == 2)

    def reshape(self, *shape: Any) -> Tensor:
        # NumPy works out the -1 and words the errors, on an array that takes no memory.
        new = np.broadcast_to(0, self.shape).reshape(*shape).shape
        is_copied = self._is_transposed() and [n for n in new if n != 1] != [n for n in self.shape if n != 1]
        return (self.copy() if is_copied else self)._view(new)

    def copy(self) -> Tensor:
        return Tensor(self._trace, self._read(), self.shape, self.dtype)._as_scalar(self._is_scalar)

    def __copy__(self) -> Tensor:
        return self.copy()

    def __deepcopy__(self, _: object) -> Tensor:
        return self.copy()

    def astype(self, dtype: Any, **options: Any) -> Tensor:
        return _call("astype", self, dtype, **options)

    def sum(self, axis: Any = None, *, keepdims: bool = False, **options: Any) -> Tensor:
        return _call("sum", self, axis, keepdims=keepdims, **options)

    def mean(self, axis: Any = None, *, keepdims: bool = False, **options: Any) -> Tensor:
        return _call("mean", self, axis, keepdims=keepdims, **options)

    def max(self, axis: Any = None, *, keepdims: bool = False, **options: Any) -> Tensor:
        return _call("max", self, axis, keepdims=keepdims, **options)

    def min(self, axis: Any = None, *, keepdims: bool = False, **options: Any) -> Tensor:
        return _call("min", self, axis, keepdims=keepdims, **options)

    def var(self, axis: Any = None, *, ddof: int = 0, keepdims: bool = False, **options: Any) -> Tensor:
        return _call("var", self, axis, ddof=ddof, keepdims=keepdims, **options)

    def std(self, axis: Any = None, *, ddof: int = 0, keepdims: bool = False, **options: Any) -> Tensor:
        return _call("std", self, axis, ddof=ddof, keepdims=keepdims, **options)

    def clip(self, min: Any = None, max: Any = None, **options: Any) -> Tensor:
        return _call("clip", self, min, max, **options)

    def dot(self, other: Any) -> Tensor:
        return _call("dot", self, other)

    def transpose(self, *axes: Any) -> Tensor:
        return _call("transpose", self, (axes[0] if len(axes) == 1 else axes) or None)

    def squeeze(self, axis: Any = None) -> Tensor:
        return _call("squeeze", self, axis)

    if not TYPE_CHECKING:  # or a type checker would accept any attribute

        def __getattr__(self, name: str) -> NoReturn:
            advice = "Write .reshape(-1)" if name in ("ravel", "flatten") else "Compute it outside the function"
            raise _NoAttribute(f"a traced tensor has no `.{name}`. {advice}")

    def __getitem__(self, key: Any) -> Tensor:
        for part in key if isinstance(key, tuple) else (key,):
            if isinstance(part, Tensor):
                raise TraceError("a trace can't index with a mask. Write gk.where(mask, a, b)")
            if not (part is None or part is ... or (isinstance(part, slice) and part == _ALL)):
                raise TraceError("a trace indexes only with `:`, `...` and None. Slice the array before the call")
        selected = np.broadcast_to(0, self.shape)[key]
        if isinstance(selected, np.generic):
            return self.copy()._as_scalar(True)
        return self._view(selected.shape)._as_scalar(False)

    def __setitem__(self, key: Any, value: Any) -> None:
        selected = self[key]
        _call("copyto", selected if self.shape else self, value)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Tensor:
        from graphkiln.tracing import dispatch  # which imports this module

        return dispatch.call_ufunc(ufunc.__name__, method, inputs, options)

    def __array_function__(self, function: Any, types: object, args: Any, options: Any) -> Tensor:
        return _call(function.__name__, *args, **options)

    def __bool__(self) -> NoReturn:
        raise TraceError(
            "a tensor has no values while it is traced, so `if`, `while`, `and`, `or`, max() and min() can't test it. "
            "Write gk.where(x > 0, a, b), `&`, `|`, np.maximum or np.minimum"
        )

    def _no_values(self, *_: object, **__: object) -> NoReturn:
        raise TraceError(
            "a tensor has no values while it is traced. Use gk's or NumPy's functions on it (np.sqrt, not math.sqrt), "
            "or return it and go on outside the function"
        )

    __array__ = __float__ = __int__ = __index__ = __iter__ = item = tolist = _no_values

    def _view(self, shape: Shape, flipped: bool = False) -> Tensor:
        view = Tensor(self._trace, self._value, shape, self.dtype)
        view._base, view._flipped = self.copy() if self._is_scalar else self, flipped
        return view._as_scalar(self._is_scalar and not shape)

    def _as_scalar(self, is_scalar: bool) -> Tensor:
        self._is_scalar = is_scalar
        return self

    def _is_transposed(self) -> bool:
        """Whether its elements lie in another order than its base's."""
        return self._base is not None and self._base._is_transposed() != (self._flipped and 1 not in self.shape)

    def _read(self) -> Node:
        if self._base is None:
            return self._value
        node = self._base._read()
        return transposed(arranged(node, (self.shape[1], self.shape[0]))) if self._flipped else node

    def _write(self, node: Node) -> None:
        if self._base is None:
            self._value = node
        else:
            self._base._write(transposed(arranged(node, (self.shape[0], self.shape[1]))) if self._flipped else node)


def _call(name: str, /, *args: Any, **options: Any) -> Tensor:
    from graphkiln.tracing import dispatch  # which imports this module

    result: Tensor = dispatch.call_function(name, args, options)
    return result
