"""Two replicas and a Redis on loopback, under load, while workers are killed and Redis is restarted.

    python -m tests.soak [--seconds 300] [--clients 32] [--kernels 5000] [--only chaos|memory]

It fails on a wrong answer, a hang, an error that the chaos doesn't explain, or memory that keeps growing.
"""

import argparse
import contextlib
import io
import itertools
import os
import random
import signal
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import httpx
import numpy as np
from rich.progress import track

from tests.service import graphs
from tests.service.calls import X, compile_graph, npy, post_arrays, post_json, run, upload
from tests.support.cases import load_arrays
from tests.support.servers import Redis, Server, read_proc

HANG = 30  # seconds
EXPLAINED = {"unavailable", "busy", "kernel-not-found", "arrays-not-found"}
GROWTH = 1.05  # of memory, over the last third of the kernels


class Refused(Exception):
    pass


class Client:
    """Each request has data of its own, so another request's answer can't pass for the right one."""

    def __init__(self, seed, servers):
        self._rng = random.Random(seed)
        hooks = {"response": [self._raise_refusals]}
        self._replicas = [
            SimpleNamespace(http=httpx.Client(base_url=s.url, timeout=HANG, trust_env=False, event_hooks=hooks))
            for s in servers
        ]

    def run_until(self, deadline):
        tally, slowest = Counter(), 0
        while (began := time.monotonic()) < deadline:
            request = self._rng.choice([self._by_id, self._by_id, self._multipart, self._json, self._resident])
            try:
                got, want = request()
                tally["right" if got.shape == want.shape and np.array_equal(got, want) else "WRONG"] += 1
            except Refused as refusal:
                tally[str(refusal)] += 1
            except httpx.TransportError as error:
                tally["HANG" if isinstance(error, httpx.TimeoutException) else type(error).__name__] += 1
            slowest = max(slowest, time.monotonic() - began)
        return tally, slowest

    @staticmethod
    def _raise_refusals(response):
        if response.status_code != 200:
            response.read()
            raise Refused(response.json()["code"])

    def _any(self):
        return self._rng.choice(self._replicas)

    def _array(self, most_rows):
        rows = int(most_rows ** self._rng.random())
        return np.arange(rows * 64, dtype=np.float32).reshape(rows, 64) + self._rng.randrange(10**6)

    def _graph(self):
        number = self._rng.randrange(10**6 if self._rng.random() < 0.02 else 20)
        return number, graphs.add_scalar(number)

    def _by_id(self):
        (number, graph), x = self._graph(), self._array(16384)
        return run(self._any(), compile_graph(self._any(), graph)["id"], {"x": x})["y"], x + number

    def _multipart(self):
        (number, graph), x = self._graph(), self._array(4096)
        response = self._any().http.post("/execute", files={"graph": graph, "x": npy(x)})
        return np.load(io.BytesIO(response.content))["y"], x + number

    def _json(self):
        (number, graph), x = self._graph(), self._array(16)
        return np.array(post_json(self._any(), graph, {"x": x.tolist()}).json()["outputs"]["y"]["data"]), x + number

    def _resident(self):
        w = self._array(1024)
        kernel, id = compile_graph(self._any(), graphs.ACCUMULATE)["id"], upload(self._any(), w=w)
        return load_arrays(post_arrays(self._any(), kernel, {"x": w + 1}, {"with": id}).content)["w"], w + (w + 1)


def disturb(servers, redis, stop, done):
    rng = random.Random(0)
    for step in itertools.count(1):
        if stop.wait(3):
            return
        if step % 5 == 0:
            redis.stop()
            stop.wait(1)
            redis.start()
            done["Redis restarts"] += 1
        elif workers := rng.choice(servers).workers():
            with contextlib.suppress(ProcessLookupError):
                os.kill(rng.choice(workers), signal.SIGKILL)
                done["workers killed"] += 1


def chaos(servers, redis, seconds, clients):
    stop, done = threading.Event(), Counter()
    everyone = [Client(seed, servers) for seed in range(clients)]
    with ThreadPoolExecutor(clients + 1) as threads:
        disturbing = threads.submit(disturb, servers, redis, stop, done)
        running = [threads.submit(client.run_until, time.monotonic() + seconds) for client in everyone]
        try:
            for _ in track(range(seconds), "Under load"):
                time.sleep(1)
            results = [future.result() for future in running]
        finally:
            stop.set()
        disturbing.result()
    tally = sum((tally for tally, _ in results), Counter())
    print(f"{clients} clients for {seconds} s, {dict(done)}")
    print(f"answers: {dict(tally)}; the slowest took {max(slowest for _, slowest in results):.1f} s")
    return tally["right"] > 0 and tally.keys() <= EXPLAINED | {"right"}


def memory(server, kernels):
    def use(number):
        kernel = compile_graph(server, graphs.add_scalar(-number))["id"]
        return np.array_equal(run(server, kernel, {"x": X})["y"], X - number)

    def mib(pids):
        return sum(int(read_proc(pid, "status").partition("RssAnon:")[2].split()[0]) for pid in pids) / 1024

    rows, right = [], True
    with ThreadPoolExecutor(2) as threads:
        for done, correct in enumerate(track(threads.map(use, range(kernels)), "Distinct kernels", kernels), 1):
            right &= correct
            if done in {kernels * sixth // 6 for sixth in range(1, 7)}:
                rows.append((done, *map(mib, ([server.process.pid], *map(server.workers, ("compile", "execute"))))))
    print("| Kernels | HTTP process, MiB | Compile workers, MiB | Execute workers, MiB |\n|---|---|---|---|")
    for done, *sizes in rows:
        print(f"| {done} | {' | '.join(f'{size:.0f}' for size in sizes)} |")
    return right and sum(rows[-1][1:]) <= GROWTH * sum(rows[-3][1:])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seconds", type=int, default=300)
    parser.add_argument("--clients", type=int, default=32)
    parser.add_argument("--kernels", type=int, default=5000)
    parser.add_argument("--only", choices=["chaos", "memory"])
    options = parser.parse_args()
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        redis = stack.enter_context(Redis(folder))
        settings = {"redis_url": redis.url, "signing_key": "soak", "workers": 2, "resident_cache_bytes": "256MiB"}
        servers = [stack.enter_context(Server(folder / name, **settings)) for name in "ab"]
        passed = options.only == "chaos" or memory(servers[0], options.kernels)
        passed &= options.only == "memory" or chaos(servers, redis, options.seconds, options.clients)
        for server in servers:
            if "Traceback" in server.log:
                print(server.log)
                passed = False
    print("passed" if passed else "FAILED")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
