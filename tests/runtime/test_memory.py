import numpy as np
import pytest

from graphkiln_compiler.codegen.runtime.code import define
from graphkiln_compiler.ir.statements import Fault
from graphkiln_compiler.native import Outcome
from tests.runtime.kernels import call, load

RELEASE = -99


@pytest.fixture(scope="module")
def run():
    """Each step is (slot, count of 8-byte items, or RELEASE). Gives the outcome and each step's address."""

    def write(module):
        with define(module, "i32", "body", "ptr", "ptr") as code:
            state, args = code.parameters
            slots, result = code.stack(32), code.variable(0, "i32")
            slots[0] = slots[8] = slots[16] = slots[24] = 0
            with code.loop(0, args[8], 24) as offset:
                step = args.load("ptr") + offset
                slot, count = slots + step[0] * 16, step[8]
                for releases in code.either(count.eq(RELEASE)):
                    if releases:
                        code.call("void", "gk.release", state, slot)
                        continue
                    memory = step[16] = code.call("ptr", "gk.reserve", state, slot, count, 8)
                    result.set(memory.eq(0).select(Fault.MEMORY_LIMIT.value, result.get()))
                    with code.when(memory.ne(0)):
                        code.call("ptr", "memset", memory, code.value(255, "i32"), count.max(0) * 8)
            for offset in (0, 16):
                code.call("void", "gk.release", state, slots + offset)
            code.ret(result.get())

    kernel = load(write)

    def run(*steps, limit=0):
        table = np.array([[*step, 0] for step in steps])
        return call(kernel, table, memory_limit=limit), table[:, 2].tolist()

    return run


def test_memory_is_aligned_and_reused_while_it_fits(run):
    outcome, (empty, negative, large, smaller, huge) = run((0, 0), (1, -5), (0, 1000), (0, 10), (0, 1 << 20))
    assert outcome.code == 0
    assert all(address and address % 64 == 0 for address in (empty, negative, large, huge))
    assert smaller == large


@pytest.mark.parametrize("count", [1 << 52, 1 << 60, (1 << 61) + 1, (1 << 63) - 1])
def test_an_impossible_size_is_a_fault(run, count):
    outcome, addresses = run((0, 10), (0, count))
    assert (outcome.code, addresses[1]) == (Fault.MEMORY_LIMIT, 0)


def test_the_cap_counts_what_is_held_at_once(run):
    assert run((0, 60), (1, 40), limit=800)[0].code == 0
    assert run((0, 60), (1, 41), limit=800)[0] == Outcome(Fault.MEMORY_LIMIT, -1, 328, 800)
    assert run((0, 60), (0, 100), (0, RELEASE), (0, RELEASE), (1, 100), limit=800)[0].code == 0
