"""Checks of a running container. docker/check-image starts one and names this file, which pytest doesn't collect."""

import json
import os
import re
import subprocess
from pathlib import Path
from types import SimpleNamespace

import httpx
import numpy as np
import pytest

from tests.service import graphs
from tests.service.calls import check_works, compile_graph, ok, refused, run, spin
from tests.support.cases import cases
from tests.support.servers import wait_until

STATIC = Path(__file__).parents[2] / "service/graphkiln_service/playground/static"


def engine(*words):
    return subprocess.run([*os.environ["ENGINE"].split(), *words], capture_output=True, text=True, timeout=60)


def inside(*command):
    return engine("exec", os.environ["CONTAINER"], *command)


def inspect(field):
    return json.loads(engine("inspect", "--format", "{{json " + field + "}}", os.environ["CONTAINER"]).stdout)


def status_of(pid):
    lines = (line.partition(":") for line in inside("cat", f"/proc/{pid}/status").stdout.splitlines())
    return {name: value.split() for name, _, value in lines}


def is_ready(http):
    try:
        return http.get("/readyz").is_success
    except httpx.TransportError:
        assert inspect(".State.Running"), "the container has ended"
        return False


@pytest.fixture(scope="module")
def container():
    headers = {"Authorization": f"Bearer {os.environ['GRAPHKILN_API_KEY']}"}
    with httpx.Client(base_url=os.environ["GRAPHKILN_URL"], headers=headers, timeout=120, trust_env=False) as http:
        wait_until(lambda: is_ready(http), 120)
        yield SimpleNamespace(http=http)


def test_the_server_is_not_root_and_has_no_capabilities(container):
    status = status_of(1)
    assert set(status["Uid"] + status["Gid"]) == {"10001"}
    assert int(status["CapEff"][0], 16) == int(status["CapBnd"][0], 16) == 0
    assert status["NoNewPrivs"] == ["1"]


def test_the_root_is_read_only(container):
    assert "Read-only file system" in inside("touch", "/tmp/file").stderr


def test_the_image_has_no_compiler_or_linker(container):
    found = inside("sh", "-c", "for name in cc gcc clang as ld graphkiln; do command -v $name; done").stdout
    assert found.split() == ["/opt/graphkiln/bin/graphkiln"]


def test_execute_workers_add_their_own_seccomp_filter(container):
    assert ok(container.http.get("/readyz")).json()["sandbox"] == "seccomp"
    # The engine's filter covers every process, so having one proves nothing: a worker must have one more.
    engines = int(status_of(1)["Seccomp_filters"][0])
    children = inside("cat", "/proc/1/task/1/children").stdout.split()
    workers = [pid for pid in children if "workers.execute" in inside("cat", f"/proc/{pid}/cmdline").stdout]
    assert workers
    assert [int(status_of(pid)["Seccomp_filters"][0]) for pid in workers] == [engines + 1] * len(workers)


def test_the_health_check_tells_a_server_from_none(container):
    kind, *command = inspect(".Config.Healthcheck.Test")
    assert kind == "CMD"
    assert inside(*command).returncode == 0
    assert inside("env", "GRAPHKILN_PORT=0", *command).returncode == 1


def test_it_asks_for_a_key(container):
    refused(container.http.get("/targets", headers={"Authorization": "Bearer wrong"}), 401, "unauthorized")


def test_the_pages_are_packaged(container):
    for page in ("/", "/docs"):
        answer = ok(container.http.get(page))
        scripts = re.findall(r'<script[^>]* src="([^"]+)"', answer.text)
        assert scripts
        for script in scripts:
            assert answer.url.join(script).host == answer.url.host
            ok(container.http.get(answer.url.join(script)))
    files = [path.relative_to(STATIC) for path in STATIC.rglob("*") if path.is_file()]
    assert files
    for file in files:
        assert ok(container.http.get(f"/static/{file}")).content == (STATIC / file).read_bytes()


def test_an_upload_may_be_larger_than_dev_shm(container):
    assert int(inside("df", "--output=size", "--block-size=1M", "/dev/shm").stdout.split()[-1]) <= 64
    x = np.random.default_rng(0).random((8192, 8192), np.float32)
    assert x.nbytes == 256 << 20
    kernel = compile_graph(container, graphs.add_scalar(1))["id"]
    assert np.array_equal(run(container, kernel, {"x": x})["y"], x + 1)


def test_a_worker_is_replaced_after_a_timeout(container):
    refused(spin(container, query={"timeout": 0.2}), 422, "timeout")
    check_works(container)


@pytest.mark.parametrize("kind", ["sdfg", "trace", "cubecl"])
def test_conformance_cases(container, kind):
    for case in cases(kind):
        query = {f"shape.{name}": ",".join(map(str, shape)) for name, shape in case.shapes.items()}
        kernel = compile_graph(container, case.graph)["id"]
        case.check(run(container, kernel, case.inputs, query | case.about.get("query", {})))
