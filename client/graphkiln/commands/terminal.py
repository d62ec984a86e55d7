"""Messages and progress. They go to standard error, which leaves standard output to results."""

import contextlib
from collections.abc import Iterator

from rich import progress
from rich.console import Console
from rich.text import Text

from graphkiln.connection import Progress

_LARGE = 8 << 20


def console(stderr: bool = True) -> Console:
    return Console(stderr=stderr, soft_wrap=True, highlight=False, markup=False, emoji=False)


def printable(text: str) -> str:
    """A name from a graph must not be able to move the cursor, or start a line of its own."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def say(kind: str, message: str) -> None:
    style = "bold red" if kind == "error" else "bold cyan"
    console().print(Text.assemble((f"{kind}: ", style), printable(message)))


@contextlib.contextmanager
def transfers() -> Iterator[Progress]:
    """A bar for each large transfer, for as long as it runs. Logs get none."""
    screen = console()
    columns = progress.TextColumn("{task.description}"), progress.BarColumn(), progress.DownloadColumn()
    bars = progress.Progress(*columns, progress.TransferSpeedColumn(), console=screen, transient=True)

    def update(direction: str, done: int, total: int) -> None:
        if total < _LARGE or not screen.is_terminal:
            return
        if not bars.task_ids:
            bars.add_task(f"{direction}ing", total=total)
            bars.start()
        bars.update(bars.task_ids[0], completed=done)
        if done >= total:
            bars.stop()
            bars.remove_task(bars.task_ids[0])

    try:
        yield update
    finally:
        if bars.live.is_started:
            bars.stop()
