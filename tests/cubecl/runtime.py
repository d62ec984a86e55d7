"""Runs the Rust tests of `client/cubecl-runtime` against a real server: our own, and those that CubeCL publishes.

    python -m tests.cubecl.runtime [SUITE[:N]]...
    python -m tests.cubecl.runtime burn

`:N` takes about one test in N, always the same ones. With no suite, all run in full. `burn` runs the example.
"""

import json
import re
import socket
import subprocess
import sys
import tempfile
import zlib
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.support.servers import Server, environment

CRATE = Path(__file__).parents[2] / "client" / "cubecl-runtime"
SUITES = ("reduce", "cubecl", "matmul", "runtime")
# How cubek's tests end if cubek or CubeCL finds that the device lacks something. Errors of ours read otherwise.
DECLINED = re.compile("Test failed: Test did not run|features are not available on the current device")
FAULTY = {
    # Its unchecked kernel copies mem[1..4] to output[1..4], and each has one line.
    "std_tests::test_cubecl_std::reinterpret_slice_f16::shared_memory::write_from_i8x4": "is outside shared array 1",
}


def build(suites):
    """The path of each suite's program."""
    # CubeCL's exported tests build with this release alone. It is yanked, so no manifest can ask for it.
    subprocess.run(["cargo", "update", "--quiet", "enumset", "--precise", "1.1.12"], cwd=CRATE, check=True)
    command = ["cargo", "test", "--workspace", "--no-default-features", "--no-run"]
    command += ["--message-format=json-render-diagnostics", *(f"--test={suite}" for suite in suites)]
    lines = subprocess.run(command, cwd=CRATE, check=True, stdout=subprocess.PIPE).stdout.splitlines()
    return {made["target"]["name"]: made["executable"] for made in map(json.loads, lines) if made.get("executable")}


def run(program, names, url, cache):
    """Each test's outcome, and what each failure printed."""
    settings = environment(url=url, cubecl_cache=cache) | {"RUST_BACKTRACE": "0"}
    command = [program, "--test-threads=2", "--exact", *names]
    done = subprocess.run(command, cwd=CRATE / "cubek", env=settings, capture_output=True, text=True)
    outcomes = dict(re.findall(r"^test (\S+) (?:- should panic )?\.\.\. (ok|FAILED|ignored)", done.stdout, re.M))
    assert set(outcomes) == set(names), f"{program} ended early:\n{done.stdout[-2000:]}{done.stderr[-2000:]}"
    return outcomes, dict(re.findall(r"^---- (\S+) stdout ----\n(.*?)(?=^---- |^failures:)", done.stdout, re.M | re.S))


def verdicts(program, one_in, url, folder):
    listing = subprocess.check_output([program, "--list", "--format=terse"], text=True)
    names = [name for name in re.findall(r"^(\S+): test$", listing, re.M) if zlib.crc32(name.encode()) % one_in == 0]
    assert names, f"{program} has no tests"
    outcomes, printed = run(program, names, url, folder / "libraries")
    # A test that also passes with no server and no cache depends on no kernel.
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        alone, _ = run(program, names, f"http://127.0.0.1:{closed.getsockname()[1]}", folder / "none")
    for name, outcome in outcomes.items():
        if outcome == "ignored":
            yield "ignored upstream"
        elif name in FAULTY and FAULTY[name] in printed.get(name, ""):
            yield "refused for its own fault"
        elif outcome == "FAILED" and not DECLINED.search(printed[name]):
            print(f"---- {name}\n{printed[name]}")
            yield "FAILED"
        else:
            yield "passed" if outcome == "ok" and alone[name] != "ok" else "launched nothing"


def run_burn():
    with tempfile.TemporaryDirectory() as folder, Server(folder) as server:
        settings = environment(url=server.url, cubecl_cache=Path(folder) / "libraries")
        for words in ([], ["operations"]):
            subprocess.run(["cargo", "run", "--release", "--", *words], cwd=CRATE / "burn", env=settings, check=True)


def main(wanted):
    shares = {suite: int(one_in or 1) for suite, _, one_in in (word.partition(":") for word in wanted)}
    programs = build(shares)
    with tempfile.TemporaryDirectory() as folder, Server(folder, workers=2, compile_timeout=600) as server:

        def passes(suite):
            counts = Counter(verdicts(programs[suite], shares[suite], server.url, Path(folder)))
            print(f"{suite}:", ", ".join(f"{count} {verdict}" for verdict, count in counts.most_common()), flush=True)
            return counts["passed"] and not counts["FAILED"]

        # A process waits for one compile at a time.
        with ThreadPoolExecutor(2) as pool:
            return not all(list(pool.map(passes, shares)))


if __name__ == "__main__":
    sys.exit(run_burn() if sys.argv[1:] == ["burn"] else main(sys.argv[1:] or SUITES))
