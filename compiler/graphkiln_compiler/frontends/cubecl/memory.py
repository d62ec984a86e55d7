"""Arrays, their metadata, and the lanes of lines.

The accesses to one line are adjacent statements, which the code generator turns into wide ones.
"""

from collections.abc import Callable
from contextlib import nullcontext

from graphkiln_compiler.frontends.cubecl.envelope import Global
from graphkiln_compiler.frontends.cubecl.program import Instruction
from graphkiln_compiler.frontends.cubecl.unit import Item, Line, Unit, constant
from graphkiln_compiler.frontends.cubecl.variables import LOCALS, Variable
from graphkiln_compiler.ir.expressions import Expr, Load, const, op, select
from graphkiln_compiler.ir.index import ZERO, Index, div, index, product
from graphkiln_compiler.ir.statements import Alloc, Check, Store
from graphkiln_compiler.ir.types import Buffer

_ARRAYS = ("Global", "LocalArray", "SharedMemory", "ConstantArray")


def _global(u: Unit, array: Variable) -> Global:
    found = u.envelope.buffers.get(array.id)
    if found is None:
        raise array.node.error(f"no argument is the buffer {array.id}")
    if found.type.dtype is not array.type.dtype:
        raise array.node.error(f"the buffer {array.id} holds {found.type.dtype}, not {array.type.dtype}")
    return found


def buffer_of(u: Unit, array: Variable, writing: bool) -> Buffer:
    if array.kind not in _ARRAYS:
        raise array.node.error(f"a {array.kind} stands where an array belongs")
    if array.kind == "ConstantArray" and writing:
        raise array.node.error("a constant array cannot be written")
    if array.kind == "Global":
        return _global(u, array).buffer
    key = array.slot or array.key
    if key not in u.memories:
        dtype, lanes, _ = array.type
        made = Alloc(Buffer(dtype), index(array.length * lanes))
        if array.kind == "SharedMemory":
            u.per_cube.append(made)
        else:
            u.per_kernel += [made, *_table(u, array, made.buffer)]
        u.memories[key] = made.buffer
    return u.memories[key]


def _table(u: Unit, array: Variable, buffer: Buffer) -> list[Store]:
    data = u.program.tables.pop(array.id, None)
    if data is None or len(data) != array.length:
        raise array.node.error(f"no scope has {array.length} values of this type for the constant array {array.id}")
    values = [constant(value, buffer.dtype) for value in data for _ in range(array.type.lanes)]
    return [Store(buffer, index(at), value) for at, value in enumerate(values)]


def _item(u: Unit, array: Variable, at: Index, lanes: int, writing: bool, checked: bool = False) -> Item:
    buffer = buffer_of(u, array, writing)
    places = [Load(buffer, at * lanes + lane) for lane in range(lanes)]
    if not (checked and u.envelope.checked and array.kind == "Global"):
        return Item(places, None)
    return Item(places, u.b.let(op("lt", places[-1].index, index(buffer.length))))


def fetch(u: Unit, item: Item, access: Callable[[int, Load], Expr]) -> Line:
    """What `access` gives for each lane and its place, or zeros if checked mode keeps it from running."""
    if item.inside is None:
        return [access(lane, place) for lane, place in enumerate(item.places)]
    cells = [Load(u.b.alloc(place.dtype), ZERO) for place in item.places]
    with u.b.when(item.inside):
        for cell, value in zip(cells, fetch(u, Item(item.places, None), access), strict=True):
            u.b.store(cell, value)
    return [u.b.let(cell) for cell in cells]


def _load(u: Unit, item: Item) -> Line:
    return fetch(u, item, lambda _, place: u.b.let(place))


def _store(u: Unit, item: Item, line: Line) -> None:
    with nullcontext() if item.inside is None else u.b.when(item.inside):
        for place, value in zip(item.places, line, strict=True):
            u.b.store(place, value)


def _indexed(u: Unit, instruction: Instruction, array: Variable, at: Variable, writing: bool) -> Item:
    lanes = instruction.fields["line_size"].integer(0, 64) or array.type.lanes
    return _item(u, array, u.index(at), lanes, writing, not instruction.name.startswith("Unchecked"))


def _choose(u: Unit, values: Line, at: Index) -> Expr:
    if at.constant is not None and at.constant < len(values):
        return values[at.constant]
    u.b.add(Check(at, index(len(values))))
    chosen = values[0] if values else ZERO
    for position, value in enumerate(values[1:], 1):
        chosen = u.b.let(select(op("eq", at, index(position)), value, chosen))
    return chosen


def point(u: Unit, pointer: Variable, item: Item) -> None:
    if pointer.kind not in LOCALS or pointer.slot is None or pointer.slot.mutable:
        raise pointer.node.error(
            "a pointer to an atomic that is assigned more than once is not supported", "unsupported"
        )
    u.pointers[pointer.slot] = item


def read_item(u: Unit, instruction: Instruction) -> None:
    (source, at), out = instruction.operands, instruction.target
    if source.kind not in _ARRAYS:
        u.write(out, [_choose(u, u.read(source), u.index(at))])
    elif out.type.atomic:
        point(u, out, _indexed(u, instruction, source, at, writing=True))
    else:
        u.write(out, _load(u, _indexed(u, instruction, source, at, writing=False)))


def write_item(u: Unit, instruction: Instruction) -> None:
    (at, value), out = instruction.operands, instruction.target
    if out.kind in _ARRAYS:
        item = _indexed(u, instruction, out, at, writing=True)
        return _store(u, item, u.read(value, out.type.dtype, len(item.places)))
    line, lane, new = u.read(out), u.index(at), u.scalar(value, out.type.dtype)
    if lane.constant is not None and lane.constant < len(line):
        return u.write(out, [*line[: lane.constant], new, *line[lane.constant + 1 :]])
    u.b.add(Check(lane, index(len(line))))
    u.write(out, [select(op("eq", lane, index(position)), new, old) for position, old in enumerate(line)])


def copy_items(u: Unit, instruction: Instruction) -> None:
    (source, *positions), out = instruction.operands, instruction.target
    if source.type.lanes != out.type.lanes:
        raise instruction.error(f"it cannot copy lines of {source.type.lanes} to lines of {out.type.lanes}")
    start, end = (sum(map(u.index, positions[side::2]), ZERO) for side in (0, 1))
    with u.b.loop(instruction.fields["len"].integer() if instruction.name == "CopyMemoryBulk" else 1) as step:
        line = _load(u, _item(u, source, start + step, source.type.lanes, writing=False))
        target = _item(u, out, end + step, out.type.lanes, writing=True)
        _store(u, target, [u.convert(value, out.type.dtype) for value in line])


def metadata(u: Unit, instruction: Instruction) -> None:
    array, name = instruction.operands[0], instruction.name
    if array.kind not in _ARRAYS:
        raise array.node.error(f"a {array.kind} stands where an array belongs")
    found = _global(u, array) if array.kind == "Global" else None
    shape = found.shape if found else None
    value: Expr
    if name.endswith("Length") and found is None:
        value = index(array.length)
    elif name.endswith("Length") and found:
        elements = product(shape) if shape is not None and name == "Length" else found.buffer.length
        value = div(elements, array.type.lanes)
    elif found is None or shape is None:
        raise instruction.error("only a Tensor has a rank, a shape and strides")
    elif name == "Rank":
        value = index(len(shape))
    else:
        sizes: Line = [index(size) for size in (shape if name == "Shape" else found.strides)]
        value = _choose(u, sizes, u.index(instruction.operands[1]))
    known = value.constant if isinstance(value, Index) else None
    u.write(instruction.target, [value if known is None else const(instruction.target.type.dtype, known)])
