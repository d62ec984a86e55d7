"""Atomic updates, one lane after another. Memory that no other thread can see is updated plainly."""

from collections.abc import Iterator
from contextlib import contextmanager

from graphkiln_compiler.codegen.access import base_of, element
from graphkiln_compiler.codegen.frame import Frame, Value
from graphkiln_compiler.codegen.text import value_type
from graphkiln_compiler.codegen.values import evaluate, operate
from graphkiln_compiler.ir.statements import Atomic
from graphkiln_compiler.ir.types import DType


def atomic(f: Frame, s: Atomic) -> None:
    dtype = s.buffer.dtype
    operands = [(evaluate(f, x), x.dtype) for x in (s.index * f.memory[s.buffer].lanes, s.value, s.expected or s.value)]
    if f.lanes == 1:
        f.bind(s.var, Value(_update(f, s, *(value.text for value, _ in operands))))
        return
    spilled = [_spill(f, value, kind) for value, kind in operands]
    results = _spill(f, Value("zeroinitializer", True), dtype)
    with _each_lane(f) as lane:
        at, value, expected = (
            f.fn.emit(f"load {value_type(kind)}, ptr {element(f, kind, slot, lane)}") if x.varying else x.text
            for (x, kind), slot in zip(operands, spilled, strict=True)
        )
        at = f.fn.emit(f"add i64 {at}, {lane}") if f.memory[s.buffer].lanes > 1 else at
        old = _update(f, s, at, value, expected)
        f.fn.do(f"store {value_type(dtype)} {old}, ptr {element(f, dtype, results, lane)}")
    f.bind(s.var, Value(f.fn.emit(f"load {value_type(dtype, f.lanes)}, ptr {results}"), True))


def _spill(f: Frame, value: Value, dtype: DType) -> str:
    if not value.varying:
        return ""
    slot = f.fn.alloca(value_type(dtype, f.lanes))
    f.fn.do(f"store {value_type(dtype, f.lanes)} {value.text}, ptr {slot}")
    return slot


@contextmanager
def _each_lane(f: Frame) -> Iterator[str]:
    word, body, done = f"i{f.lanes}", f.fn.fresh("lane"), f.fn.fresh("done")
    pending = f.fn.alloca(word)
    f.fn.do(f"store {word} {f.bits(f.active)}, ptr {pending}")
    f.join(body)
    with f.scope():
        bits = f.fn.emit(f"load {word}, ptr {pending}")
        lane = f.fn.call(word, f"llvm.cttz.{word}", [(word, bits), ("i1", "true")])
        yield lane if f.lanes == 64 else f.fn.emit(f"zext {word} {lane} to i64")
        rest = f.fn.emit(f"and {word} {bits}, {f.fn.emit(f'add {word} {bits}, -1')}")
        f.fn.do(f"store {word} {rest}, ptr {pending}")
        f.fn.do(f"br i1 {f.fn.emit(f'icmp ne {word} {rest}, 0')}, label %{body}, label %{done}")
    f.fn.start(done)


def _update(f: Frame, s: Atomic, at: str, value: str, expected: str) -> str:
    dtype = s.buffer.dtype
    kind, word = value_type(dtype), f"i{dtype.bits}"
    pointer = element(f, dtype, base_of(f, s.buffer), at)
    if not f.memory[s.buffer].foreign:
        old = f.fn.emit(f"load {kind}, ptr {pointer}")
        f.fn.do(f"store {kind} {_changed(f, s, old, value, expected)}, ptr {pointer}")
        return old
    if s.op == "swap" or (dtype.is_integer and s.op in ("add", "and", "or", "xor")):
        return f.fn.emit(f"atomicrmw {'xchg' if s.op == 'swap' else s.op} ptr {pointer}, {kind} {value} seq_cst")
    retry, done = f.fn.fresh("retry"), f.fn.fresh("done")
    f.join(retry)
    bits = f.fn.emit(f"load atomic {word}, ptr {pointer} monotonic, align {dtype.size}")
    old = f.fn.emit(f"bitcast {word} {bits} to {kind}")
    new = f.fn.emit(f"bitcast {kind} {_changed(f, s, old, value, expected)} to {word}")
    outcome = f.fn.emit(f"cmpxchg ptr {pointer}, {word} {bits}, {word} {new} seq_cst seq_cst")
    f.fn.do(f"br i1 {f.fn.emit(f'extractvalue {{{word}, i1}} {outcome}, 1')}, label %{done}, label %{retry}")
    f.fn.start(done)
    return old


def _changed(f: Frame, s: Atomic, old: str, value: str, expected: str) -> str:
    dtype = s.buffer.dtype
    if s.op == "swap":
        return value
    if s.op != "compare_swap":
        return operate(f, s.op, dtype, [(Value(old), dtype), (Value(value), dtype)]).text
    kind, word = value_type(dtype), f"i{dtype.bits}"
    a, b = (f.fn.emit(f"bitcast {kind} {x} to {word}") for x in (old, expected))
    return f.fn.emit(f"select i1 {f.fn.emit(f'icmp eq {word} {a}, {b}')}, {kind} {value}, {kind} {old}")
