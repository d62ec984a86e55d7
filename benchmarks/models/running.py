"""One case. Each contestant opens the file in a new process, and then they take turns."""

import os
import statistics
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from benchmarks.compiling import warm_up
from benchmarks.contestants import GRAPHKILN
from benchmarks.models.cases import SETTINGS, USUAL
from benchmarks.models.contestants import CONTESTANTS, HTTP, TRANSFER
from benchmarks.processes import ContestantProcess, serving
from tests.models.catalog import MODELS, path_of, relative_error

Entry = dict[str, Any]

_REFERENCE = "onnxruntime"
_TOLERANCE, _QUANTIZED_TOLERANCE = 1e-4, 0.25  # one rounding that falls the other way spreads through all later layers


@dataclass(frozen=True)
class Method:
    exporter: str
    fixed_sizes: bool
    starts: int
    rounds: int
    seconds: float


def measure(case: str, names: Sequence[str], method: Method) -> dict[str, Entry]:
    """Opening and HTTP are of interest in the usual setting only."""
    is_usual = case.startswith(f"{USUAL}/")
    wanted = {*names, *([TRANSFER] if HTTP in names else [])} - (set() if is_usual else {HTTP, TRANSFER})
    answers: dict[str, list[Entry]] = {name: [] for name in CONTESTANTS if name in wanted}
    for _ in range(method.starts - 1 if is_usual else 0):
        with _opened(case, {name: answers[name] for name in answers if name not in (HTTP, TRANSFER)}, method):
            pass
    with _opened(case, answers, method) as processes:
        for name in [*processes] * method.rounds:
            answers[name].append(processes[name].ask(seconds=method.seconds))
    return {name: _medians(each) for name, each in answers.items()}


@contextmanager
def _opened(case: str, answers: dict[str, list[Entry]], method: Method) -> Iterator[dict[str, ContestantProcess]]:
    """The processes of those whose results are right. The server is new, so its cache is empty."""
    group, model = case.split("/")
    setting, path = SETTINGS[group], path_of(model, method.exporter)
    path.read_bytes()  # into the page cache, for all alike
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory(prefix="graphkiln-bench-")))
        np.savez(folder / "inputs.npz", **MODELS[model].inputs(**setting.sizes))
        environment = os.environ | setting.environment | {"OPENBLAS_NUM_THREADS": "1"}
        if answers.keys() & {GRAPHKILN, HTTP}:
            warm_up(server := stack.enter_context(serving(folder)))
            environment["GRAPHKILN_URL"] = str(server.base_url)
        processes = {}
        for name in answers:
            process = ContestantProcess("benchmarks.models.contestants", name, folder, environment)
            stack.enter_context(closing(process))
            answer = process.ask(model=path, folder=folder, target=setting.target, fixed_sizes=method.fixed_sizes)
            if answer["status"] == "ok" and (folder / f"{_REFERENCE}.npz").exists():
                answer |= _checked(folder, name, _QUANTIZED_TOLERANCE if model.endswith("int8") else _TOLERANCE)
            answers[name].append(answer)
            if answer["status"] == "ok":
                processes[name] = process
        yield processes


def _checked(folder: Path, name: str, tolerance: float) -> Entry:
    with np.load(folder / f"{name}.npz") as results, np.load(folder / f"{_REFERENCE}.npz") as expected:
        error = float(np.max([relative_error(results[output], expected[output]) for output in expected]))
    return {"error": error} if error <= tolerance else {"status": "wrong", "detail": f"off by {error:.2g} relative"}


def _medians(answers: list[Entry]) -> Entry:
    if failed := [answer for answer in answers if answer["status"] != "ok"]:
        return {"status": failed[0]["status"], "detail": failed[0]["detail"]}
    figures = dict.fromkeys(what for answer in answers for what in answer if what != "status")
    samples = {what: [answer[what] for answer in answers if what in answer] for what in figures}
    return {"status": "ok", **{what: statistics.median(samples[what]) for what in samples}, "turns": samples["seconds"]}
