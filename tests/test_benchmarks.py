"""The benchmark harness refuses wrong results, and its ratios follow from its figures. No timing is judged."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from benchmarks.cases import WrongResult, check
from benchmarks.report import markdown
from benchmarks.results import Results

EXPECTED = {"y": np.arange(6.0).reshape(2, 3)}


@pytest.mark.parametrize(
    "outcome",
    [
        {},
        {"y": EXPECTED["y"].ravel()},
        {"y": EXPECTED["y"] + 1e-7},
        {"y": np.float32(EXPECTED["y"] * 1.001)},
        {"y": np.where(EXPECTED["y"] == 4, np.nan, EXPECTED["y"])},
    ],
)
def test_a_wrong_result_is_refused(outcome):
    with pytest.raises(WrongResult):
        check(outcome, EXPECTED)


def test_ratios_use_the_fastest_peer_that_was_right():
    def timed(seconds):
        return {"status": "ok", "seconds": seconds}

    kernels = {
        "trace/a": {"graphkiln": timed(1), "numpy": timed(9), "torch": timed(2)},
        "trace/b": {"graphkiln": timed(1), "numpy": timed(8), "torch": {"status": "wrong", "detail": "y is off"}},
        "trace/c": {"graphkiln": {"status": "failed", "detail": "422"}, "numpy": timed(1)},
    }
    text = markdown(Results("a machine", missing={"torch.compile": "g++ is not on PATH"}, kernels=kernels))
    assert "Over the fastest peer: **4.00x** (geometric mean of 2 of 3 kernels; the worst is a, 2.00x)" in text
    assert "torch.compile is missing: g++ is not on PATH" in text
    assert "torch on trace/b: `y is off`" in text


def test_a_run_goes_through_the_server_and_the_linker_and_can_be_reloaded(tmp_path):
    def harness(*options):
        command = [sys.executable, "-m", "benchmarks", *options]
        return subprocess.run(command, cwd=Path(__file__).parent.parent, stdout=subprocess.PIPE, check=True).stdout

    saved = tmp_path / "results.json"
    table = harness("decode_step", "--only", "graphkiln", "numpy", "--seconds", "0.01", "--save", saved)
    entries = json.loads(saved.read_text())["kernels"]["trace/decode_step"]
    assert {name: entry["status"] for name, entry in entries.items()} == {"graphkiln": "ok", "numpy": "ok"}
    assert harness("--load", saved) == table
