"""What the service adds to a request: its time over that of a bare FastAPI route that echoes the same bytes.

    python -m benchmarks.service [--seconds 1]

Both servers run on loopback under the same uvicorn. One client alternates between them in short bursts, over kept
connections, and each figure is a median. Graphkiln logs each request, as it does by default; the echo route doesn't.

The last row has another baseline. It times two callers of a 16 MiB model beside a third, whose serial requests run for
about 2 ms each: in the baseline they end by themselves, and otherwise they miss a deadline of 2 ms.
"""

import argparse
import contextlib
import http.client
import json
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import safetensors.numpy

from tests.service import graphs

ECHO = """
import sys, fastapi, uvicorn
app = fastapi.FastAPI()
@app.post("/echo")
async def echo(request: fastapi.Request):
    return fastapi.Response(await request.body())
uvicorn.run(app, port=int(sys.argv[-1]), log_level="warning", access_log=False)
"""
BURST = 0.05


class Client:
    """As little work as a client can do, since the client's time is in both sides of each ratio."""

    def __init__(self, port: int) -> None:
        self.port = port
        self._connection = http.client.HTTPConnection("127.0.0.1", port)
        self._buffer = memoryview(bytearray(32 << 20))

    def post(self, target: str, body: bytes, status: int = 200) -> memoryview:
        self._connection.request("POST", target, body, {"Content-Type": "application/x-safetensors"})
        response = self._connection.getresponse()
        answer = self._buffer[: response.readinto(self._buffer)]
        if response.status != status:
            raise RuntimeError(bytes(answer).decode())
        return answer

    def burst(self, target: str, body: bytes) -> list[float]:
        times: list[float] = []
        while sum(times) < BURST:
            began = time.perf_counter()
            self.post(target, body)
            times.append(time.perf_counter() - began)
        return times


@contextlib.contextmanager
def serving(code: str, *arguments: str) -> Iterator[Client]:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("GRAPHKILN_")}
    command = [sys.executable, "-c", code, *arguments, str(port)]
    with tempfile.TemporaryFile() as log, subprocess.Popen(command, env=environment, stderr=log) as process:
        try:
            while process.poll() is None:
                with contextlib.suppress(ConnectionRefusedError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.05)
            yield Client(port)
        finally:
            process.terminate()


def trace(*nodes: dict[str, object]) -> bytes:
    return json.dumps({"nodes": [{"id": id} | node for id, node in enumerate(nodes)]}).encode()


def given(name: str, rows: int | str, cols: int) -> dict[str, object]:
    return {"op": "Input", "name": name, "dtype": "FP32", "rows": rows, "cols": cols}


def report(label: str, ours: list[float], base: list[float]) -> None:
    mine, theirs = statistics.median(ours), statistics.median(base)
    print(f"| {label} | {mine * 1e3:.3f} | {theirs * 1e3:.3f} | {mine / theirs:.2f} |", flush=True)


def against_echo(
    kiln: Client, echo: Client, target: str, body: bytes, seconds: float
) -> tuple[list[float], list[float]]:
    kiln.burst(target, body), echo.burst("/echo", body)
    ours, theirs = [], []
    for _ in range(max(int(seconds / BURST / 2), 1)):
        ours += kiln.burst(target, body)
        theirs += echo.burst("/echo", body)
    return ours, theirs


def measure(kiln: Client, echo: Client, seconds: float) -> None:
    print("| Request | Graphkiln, ms | Baseline, ms | Ratio |\n|---|--:|--:|--:|")
    silu = trace(given("x", "R", 1024), {"op": "SiLU", "name": "y", "inputs": [0]})
    kernel = json.loads(bytes(kiln.post("/compile", silu)))["id"]
    for graph in (silu, silu.ljust(256 << 10)):
        report(f"`/compile` hit, {len(graph)} bytes", *against_echo(kiln, echo, "/compile", graph, seconds))
    for label, rows in (("4 KiB", 1), ("16 MiB", 4096)):
        x = np.random.default_rng(0).standard_normal((rows, 1024), np.float32)
        target, body = f"/execute?kernel={kernel}", safetensors.numpy.save({"x": x})
        y = safetensors.numpy.load(bytes(kiln.post(target, body)))["y"]
        np.testing.assert_allclose(y, x / (1 + np.exp(-x)), rtol=1e-5, atol=1e-6)
        report(f"`/execute` of SiLU, {label}", *against_echo(kiln, echo, target, body, seconds))


def beside(port: int, neighbour: tuple[str, bytes, int], target: str, body: bytes, seconds: float) -> float:
    """The mean time of two callers' requests while a third repeats `neighbour`. A median would hide stalls."""
    done = threading.Event()

    def repeat(*request: Any) -> list[float]:
        client, times = Client(port), []
        while not done.is_set():
            began = time.perf_counter()
            client.post(*request)
            times.append(time.perf_counter() - began)
        return times

    with ThreadPoolExecutor(3) as threads:
        callers = [threads.submit(repeat, *request) for request in (neighbour, (target, body), (target, body))]
        time.sleep(seconds)
        done.set()
    _, first, second = (caller.result() for caller in callers)
    return statistics.fmean(first + second)


def measure_missed_deadlines(kiln: Client, seconds: float) -> None:
    layer = trace(given("x", "R", 2048), given("w", 2048, 2048), {"op": "MatMul", "name": "y", "inputs": [0, 1]})
    kernel = json.loads(bytes(kiln.post("/compile", layer)))["id"]
    weights = safetensors.numpy.save({"w": np.ones((2048, 2048), np.float32)})
    target = f"/execute?kernel={kernel}&with={json.loads(bytes(kiln.post('/arrays', weights)))['id']}"
    body = safetensors.numpy.save({"x": np.ones((16, 2048), np.float32)})
    spin = f"/execute?kernel={json.loads(bytes(kiln.post('/compile', graphs.SPIN)))['id']}"

    def steps(count: int) -> bytes:
        return safetensors.numpy.save({"n": np.array(count), "y": np.array([0])})

    steps_in_2_ms = int(0.002 * 10**6 / min(kiln.burst(spin, steps(10**6))))
    patient, impatient = (spin, steps(steps_in_2_ms), 200), (f"{spin}&timeout=0.002", steps(graphs.FOREVER), 422)
    _, base, ours = (beside(kiln.port, third, target, body, seconds) for third in (patient, patient, impatient))
    report("`/execute` of a model, beside a caller with `timeout=0.002` (means)", [ours], [base])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seconds", type=float, default=1, help="for each row")
    seconds = parser.parse_args().seconds
    with (
        tempfile.TemporaryDirectory() as folder,
        serving("from graphkiln.cli import main; main()", "serve", "--cache-dir", folder, "--port") as kiln,
        serving(ECHO) as echo,
    ):
        measure(kiln, echo, seconds)
        measure_missed_deadlines(kiln, seconds)


if __name__ == "__main__":
    main()
