"""One run. The contestants take turns at each kernel, so that a drift in the machine's speed hits all alike."""

import shutil
import statistics
from collections.abc import Sequence
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import httpx
import numpy as np
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TimeElapsedColumn

from benchmarks import compiling
from benchmarks.cases import Case
from benchmarks.contestants import CONTESTANTS, GRAPHKILN
from benchmarks.processes import ContestantProcess, fair_environment, serving
from benchmarks.results import Results

_TURNS = 5
_CLOSE = 2.5  # times the fastest peer's time


def run(results: Results, cases: Sequence[Case], names: Sequence[str], seconds: float, scaling: bool) -> None:
    """Adds its measurements to `results`."""
    names = _present(results, names)
    entries = {case: [name for name in names if case.suite in CONTESTANTS[name].suites] for case in cases}
    sizes = [(what, size) for what, (each, _) in compiling.SCALING.items() for size in each if scaling]
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(TemporaryDirectory(prefix="graphkiln-bench-")))
        client = stack.enter_context(serving(scratch)) if GRAPHKILN in names else None
        start = partial(
            ContestantProcess, "benchmarks.measuring", scratch=scratch, environment=fair_environment(scratch)
        )
        processes = {name: stack.enter_context(closing(start(name))) for name in names}
        # It redraws only when told to: a thread of its own would take time from the contestants.
        columns = (*Progress.get_default_columns()[:2], MofNCompleteColumn(), TimeElapsedColumn())
        progress = stack.enter_context(Progress(*columns, auto_refresh=False, console=Console(stderr=True)))
        task = progress.add_task("starting", total=sum(map(len, entries.values())) + (len(sizes) if client else 0))
        if client:
            compiling.warm_up(client)
        for case in filter(entries.get, cases):
            folder = _with_expected(case, scratch / str(case))
            for name in entries[case]:
                progress.update(task, description=f"{case} {name}".ljust(40), refresh=True)
                entry = _download(client, case, folder) if client and name == GRAPHKILN else {}
                if "status" not in entry:
                    entry |= processes[name].ask(case=case, folder=folder, seconds=seconds)
                results.kernels.setdefault(str(case), {})[name] = entry
                progress.advance(task)
            _more_turns({name: results.kernels[str(case)][name] for name in entries[case]}, processes, case, seconds)
            shutil.rmtree(folder)
        if client and sizes:
            results.scaling = []
            for what, size in sizes:
                progress.update(task, description=f"{size:,} {what}"[:40].ljust(40), refresh=True)
                results.scaling.append(compiling.scaling_row(scratch, what, size))
                progress.advance(task)
    results.runs += 1


def _more_turns(
    entries: dict[str, dict[str, Any]], processes: dict[str, ContestantProcess], case: Case, seconds: float
) -> None:
    """A shared host's speed swings within seconds, so those who decide the ratio get the median of several turns."""
    turns = {name: [entry["seconds"]] for name, entry in entries.items() if entry["status"] == "ok"}
    # The rewritten programs may be far ahead of the others, who decide a ratio of their own.
    best = max((min(times) for times in _by_kind(turns).values()), default=0)
    close = [name for name, (first,) in turns.items() if name == GRAPHKILN or first <= _CLOSE * best]
    for name in close * (_TURNS - 1):
        answer = processes[name].ask(case=case, folder=Path(), seconds=seconds)
        entries[name] |= answer
        if answer["status"] == "ok":
            turns[name].append(answer["seconds"])
            entries[name]["seconds"] = statistics.median(turns[name])


def _by_kind(turns: dict[str, list[float]]) -> dict[bool, list[float]]:
    kinds: dict[bool, list[float]] = {}
    for name in turns.keys() - {GRAPHKILN}:
        kinds.setdefault(CONTESTANTS[name].rewritten, []).extend(turns[name])
    return kinds


def _present(results: Results, names: Sequence[str]) -> list[str]:
    for name in names:
        contestant = CONTESTANTS[name]
        if why := contestant.missing():
            results.missing[name] = why
        else:
            results.missing.pop(name, None)
            results.versions[contestant.packages[0]] = contestant.version()
    return [name for name in names if name not in results.missing]


def _with_expected(case: Case, folder: Path) -> Path:
    folder.mkdir(parents=True)
    for name, array in case.expected(case.arguments()).items():
        np.save(folder / f"{name}.npy", array)
    return folder


def _download(client: httpx.Client, case: Case, folder: Path) -> dict[str, Any]:
    try:
        compiled = compiling.compile_cold(client, case.graph())
    except compiling.CompileFailed as error:
        return {"status": "failed", "detail": str(error)}
    (folder / "manifest.json").write_bytes(compiled.manifest)
    (folder / "kernel.o").write_bytes(compiled.object)
    return {"compile_seconds": compiled.seconds, "object_bytes": len(compiled.object)}
