"""`run --profile`: where a kernel's time goes, region by region. It runs in this process."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from rich.table import Table

from graphkiln.commands.terminal import printable
from graphkiln.errors import InputError
from graphkiln.kernel import Kernel
from graphkiln_compiler.frontends import step_names
from graphkiln_compiler.sizes.formulas import evaluate

_RUNS = 10
_NAMES_SHOWN = 2


def profile(kernel: Kernel, inputs: Mapping[str, Any], threads: int | None) -> Table:
    kernel, inputs = kernel.choose(inputs)
    loaded = kernel.load()
    if not (laps := loaded.manifest.get("laps")):
        raise InputError("--profile times the regions of a model, and this kernel is not split into any; leave it out")
    sizes = loaded.run(inputs, threads=threads).sizes
    nanoseconds, tasks = np.median([loaded.laps(inputs, threads) for _ in range(_RUNS)], axis=0).T
    flops, total, names = [evaluate(lap["flops"], sizes) for lap in laps], max(nanoseconds.sum(), 1), _names(kernel)
    table = Table("region", "ms", "share", "GFLOP/s", "tasks", "operations", "nodes", box=None)
    for column in table.columns[:5]:
        column.justify, column.no_wrap = "right", True
    for lap, time, count, work in zip(laps, nanoseconds, tasks, flops, strict=True):
        figures = (
            f"{time / 1e6:.3f}",
            f"{time / total:.1%}",
            f"{work / time:.0f}" if work and time else "",
            f"{count:.0f}",
        )
        table.add_row(str(lap["region"]), *figures, *_described(lap["steps"], names))
    table.add_row("all", f"{total / 1e6:.3f}", "", f"{sum(flops) / total:.0f}", style="bold")
    return table


def _names(kernel: Kernel) -> dict[tuple[str, int], str]:
    """A kernel's id leaves out the names of nodes, so the server keeps none, and they are found again here."""
    graph, query = kernel.source
    lists = {name: tuple(value.split(",")) for name, value in query}
    dims, values = ({n.removeprefix(p): x for n, x in lists.items() if n.startswith(p)} for p in ("dims.", "value."))
    return step_names(graph, dims, values)


def _described(steps: Sequence[Sequence[Any]], names: Mapping[tuple[str, int], str]) -> tuple[str, str]:
    own = [name for kind, number in steps if (name := names.get((kind, number)))]
    shown = own if len(own) <= _NAMES_SHOWN else [own[0], "...", own[-1]]
    return " ".join(dict.fromkeys(kind for kind, _ in steps)), printable(", ".join(shown))
