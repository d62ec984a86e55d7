"""One contestant's process, which needs only NumPy and that contestant: `CONTESTANT FOLDER SECONDS NAME...`."""

import json
import statistics
import sys
import time
from pathlib import Path

import numpy as np

from benchmarks.dace.contestants import CONTESTANTS, Call, arguments

_FEWEST_CALLS = 4


def median_seconds(name: str, call: Call, seconds: float, outcome: Path) -> float:
    """Each call starts from the same inputs. The first is not timed, and its outcome is saved."""
    inputs, arrays = arguments(name), arguments(name)
    result = call(arrays)
    np.savez(outcome, **arrays, **({} if result is None else {"result": result}))
    samples: list[float] = []
    end = time.perf_counter() + seconds
    while len(samples) < _FEWEST_CALLS or time.perf_counter() < end:
        for key, values in inputs.items():
            arrays[key][...] = values
        start = time.perf_counter()
        call(arrays)
        samples.append(time.perf_counter() - start)
    return statistics.median(samples)


def measure(contestant: str, name: str, seconds: float, folder: Path) -> list[float]:
    compiling, calls = CONTESTANTS[contestant](name)
    return [min(median_seconds(name, call, seconds, folder / f"{contestant}-{name}") for call in calls), compiling]


if __name__ == "__main__":
    contestant, folder, seconds, *names = sys.argv[1:]
    found = {}
    for name in names:
        try:
            found[name] = measure(contestant, name, float(seconds), Path(folder))
        except Exception as error:
            if contestant != "DaCe":
                raise
            print(f"`{name}` is left out, since DaCe fails on it: {error!r:.100}")
    Path(folder, f"{contestant}.json").write_text(json.dumps(found))
