"""Each contestant has a process of its own, and they run one after the other. DaCe needs CMake, g++ and OpenBLAS."""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.dace.contestants import CONTESTANTS, SIZES
from benchmarks.processes import fair_environment
from benchmarks.report import print_leads
from tests.dace.plain import assert_agrees

OURS, *PEERS = CONTESTANTS

Times = dict[str, dict[str, list[float]]]  # by contestant and program, the seconds of a call and of the compile


def compare(name: str, folder: Path) -> None:
    own = np.load(folder / f"{OURS}-{name}.npz")
    for peer in PEERS:
        for key, values in np.load(folder / f"{peer}-{name}.npz").items():
            assert_agrees(f"{key} of {name}, beside {peer}", own[key], values)


def report(times: Times) -> None:
    print(f"| Program | {' | '.join(times)} | Over the faster | Compile | DaCe's |\n|---|{'--:|' * 6}")
    speedup, start = print_leads(times, OURS, "DaCe", 2)
    print(f"\nIn ms. Geometric means: {speedup:.2f}x the faster peer, and compiled {start:.0f}x as quickly as by DaCe.")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.dace", description=__doc__)
    parser.add_argument("names", nargs="*", default=list(SIZES), help="the programs to measure (default: all)")
    parser.add_argument("--seconds", type=float, default=0.3, help="for each measurement (default: 0.3)")
    parser.add_argument("--dace", metavar="PYTHON", help="of an environment with another DaCe, such as 1.0.2")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        environment = fair_environment(Path(scratch)) | {"DACE_default_build_folder": f"{scratch}/build"}
        for contestant in CONTESTANTS:
            python = options.dace if options.dace and contestant == "DaCe" else sys.executable
            words = [contestant, scratch, str(options.seconds), *options.names]
            subprocess.run([python, "-m", "benchmarks.dace.measuring", *words], check=True, env=environment)
        times = {contestant: json.loads(Path(scratch, f"{contestant}.json").read_text()) for contestant in CONTESTANTS}
        for name in times["DaCe"]:
            compare(name, Path(scratch))
        report(times | {OURS: {name: times[OURS][name] for name in times["DaCe"]}})


if __name__ == "__main__":
    main()
