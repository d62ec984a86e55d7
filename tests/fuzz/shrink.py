"""Makes a failing sample as small as it can be while it still fails."""

import time
from dataclasses import replace

import numpy as np

from graphkiln_compiler.errors import CompilerBug
from graphkiln_compiler.ir import statements as s
from graphkiln_compiler.ir.expressions import Const, Op, const
from graphkiln_compiler.ir.verifier import verify

_BLOCKS = {s.For: ["body"], s.While: ["body"], s.If: ["then", "orelse"]}
_VALUES = {s.Let: "value", s.Store: "value", s.If: "condition"}


def shrink(sample, still_fails, seconds=60):
    deadline = time.monotonic() + seconds
    skipped = 0  # candidates that were tried in vain; the next round tries them last
    while True:
        candidates = list(_smaller(sample))
        for number in (*range(skipped, len(candidates)), *range(min(skipped, len(candidates)))):
            if time.monotonic() > deadline:
                return sample
            if _is_valid(candidates[number].kernel) and still_fails(candidates[number]):
                sample, skipped = candidates[number], number
                break
        else:
            return sample


def _is_valid(kernel):
    try:
        verify(kernel)
    except CompilerBug:
        return False
    return True


def _smaller(sample):
    kernel = sample.kernel
    if len(sample.calls) > 1:
        yield from (replace(sample, calls=[call]) for call in sample.calls)
    kernels = [replace(kernel, body=body) for body in _smaller_blocks(kernel.body)]
    if kernel.extents or kernel.positive:
        kernels.append(replace(kernel, extents={}, positive=()))
    yield from (replace(sample, kernel=other) for other in kernels)
    for param in kernel.params:
        extents = {buffer: extent for buffer, extent in kernel.extents.items() if buffer is not param}
        other = replace(kernel, params=tuple(p for p in kernel.params if p is not param), extents=extents)
        calls = [{name: x for name, x in call.items() if name != param.name} for call in sample.calls]
        yield replace(sample, kernel=other, calls=calls)
    for name, value in sample.calls[0].items():
        if isinstance(value, int):
            simpler = [size for size in (value // 2, value - 1) if size > 0]
        else:
            plain = (np.arange(np.size(value)) % 7 + 1).astype(value.dtype)
            simpler = [plain] if isinstance(value, np.ndarray) and plain.tobytes() != value.tobytes() else []
        yield from (replace(sample, calls=[sample.calls[0] | {name: other}]) for other in simpler)


def _smaller_blocks(block):
    for at in reversed(range(len(block))):
        yield (*block[:at], *block[at + 1 :])
    for at, statement in enumerate(block):
        yield from ((*block[:at], *instead, *block[at + 1 :]) for instead in _replacements(statement))


def _replacements(statement):
    if isinstance(statement, s.For):
        yield (s.Let(statement.var, const(statement.var.dtype, 0)), *statement.body)
    if isinstance(statement, s.Store) and statement.combine:
        yield (replace(statement, combine=None),)
    for key in _BLOCKS.get(type(statement), []):
        yield getattr(statement, key)
        yield from ((replace(statement, **{key: body}),) for body in _smaller_blocks(getattr(statement, key)))
    if key := _VALUES.get(type(statement)):
        yield from ((replace(statement, **{key: value}),) for value in _simpler(getattr(statement, key)))


def _simpler(value):
    if isinstance(value, Op):
        yield from (arg for arg in value.args if arg.dtype is value.dtype)
    if not isinstance(value, Const):
        yield const(value.dtype, 1)
    if isinstance(value, Op):
        for at, arg in enumerate(value.args):
            yield from (replace(value, args=(*value.args[:at], x, *value.args[at + 1 :])) for x in _simpler(arg))
