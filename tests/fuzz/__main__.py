"""Hunts for miscompiles, and prints a shrunk example of each kind that it finds.

python -m tests.fuzz 0 500     seeds 0 to 499
python -m tests.fuzz 37        one seed
"""

import argparse
import collections
import multiprocessing
import sys
import time
from dataclasses import replace

import numpy as np

from graphkiln_compiler.codegen import runtime
from graphkiln_compiler.codegen.target import resolve
from graphkiln_compiler.ir.printer import show
from tests.fuzz.generator import generate
from tests.fuzz.judge import LEVELS, Failure, Setup, judge, optimize
from tests.fuzz.shrink import shrink

_DEADLINE = 60


def isolated(sample, setup, native):
    """Judges in a child process, since LLVM or a bad kernel may end or hang it."""
    receiver, sender = multiprocessing.Pipe(duplex=False)
    child = multiprocessing.get_context("fork").Process(target=lambda: sender.send(judge(sample, setup, native)))
    child.start()
    sender.close()
    try:
        return receiver.recv() if receiver.poll(_DEADLINE) else Failure("native", "hang", "")
    except EOFError:
        child.join()
        return Failure("native", f"exit code {child.exitcode}", "")
    finally:
        child.kill()
        child.join()


def report(seed, sample, setup, failure, seconds):
    def attempt(candidate):
        return isolated(candidate, setup, True) if failure.stage == "native" else judge(candidate, setup, False)

    def still_fails(candidate):
        other = attempt(candidate)
        return other is not None and (other.stage, other.kind) == (failure.stage, failure.kind)

    sample = shrink(sample, still_fails, seconds)
    failure = attempt(sample) or failure
    if failure.stage == "native" and not failure.before:  # the child took it along
        failure = replace(failure, before=show(optimize(sample, setup)))
    print(f"## seed {seed}: {failure.kind} after {failure.stage} ({sample.math}, {setup})\n{failure.detail}")
    with np.printoptions(threshold=8, edgeitems=3, linewidth=120):
        for name, value in sample.calls[0].items():
            print(f"{name} = {value}" + (f" ({value.size} elements)" if isinstance(value, np.ndarray) else ""))
    source = show(sample.kernel)
    for title, text in (("source", source), ("before", failure.before), ("after", failure.after)):
        if text and (title == "source" or text != source):
            print(f"-- {title}\n{text}", end="", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("first", type=int)
    parser.add_argument("stop", type=int, nargs="?")
    parser.add_argument("--seconds", type=float, default=float("inf"), help="take no new seed after this long")
    parser.add_argument("--shrink", type=float, default=30, help="seconds for each example; 0 prints none")
    parser.add_argument("--passes-only", action="store_true", help="make no native code")
    options = parser.parse_args()
    runtime.warm_up(resolve("host"))  # once, rather than in every child
    seeds, tried, start = collections.defaultdict(list), 0, time.monotonic()
    for seed in range(options.first, options.stop or options.first + 1):
        if time.monotonic() - start > options.seconds:
            break
        tried += 1
        sample = generate(seed)
        setup = Setup(LEVELS[seed % len(LEVELS)], seed % 3 == 0, every_pass=options.stop is None)
        if failure := judge(sample, setup, False) if options.passes_only else isolated(sample, setup, True):
            seeds[failure.stage, failure.kind].append(seed)
            if options.shrink and len(seeds[failure.stage, failure.kind]) == 1:
                report(seed, sample, setup, failure, options.shrink)
    for (stage, kind), found in seeds.items():
        print(f"{kind} after {stage}: {len(found)} seeds, {found[:12]}")
    print(f"{sum(map(len, seeds.values()))} of {tried} seeds failed")
    return bool(seeds)


if __name__ == "__main__":
    sys.exit(main())
