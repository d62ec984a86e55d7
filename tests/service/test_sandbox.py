import errno
import hashlib
import hmac
import os
import re
import subprocess
from pathlib import Path

import numpy as np

from graphkiln_service.cache.keys import key
from graphkiln_service.cache.record import Record
from tests.service import graphs
from tests.service.calls import check_works, compile_graph, refused, run
from tests.support.servers import Server, read_proc, require


def plant(cluster, id, object_file, secret):
    """Stores an object under this id, with the arguments of `graphs.PICK`, as a replica with that secret would."""
    real = Record(cluster.redis.client.get(key(compile_graph(cluster.a, graphs.PICK)["id"], "kernel"))[32:])
    packed = Record.pack(real.manifest | {"id": id, "symbol": "probe"}, real.evidence, {}, {"object": object_file})
    name = key(id, "kernel")
    cluster.redis.client.set(
        name, hmac.digest(secret.encode(), f"{name}\0".encode() + packed, "sha256") + packed, ex=60
    )


def test_a_kernel_can_reach_no_file_socket_or_process(cluster, tmp_path):
    source, file = Path(__file__).with_name("probe.c"), tmp_path / "bait"
    subprocess.run([require("cc"), "-O1", "-fPIC", "-fno-stack-protector", "-c", source, "-o", file], check=True)
    id = hashlib.sha256(b"probe").hexdigest()
    plant(cluster, id, file.read_bytes(), cluster.signing_key)
    path = np.frombuffer(bytes(file).ljust(4096, b"\0"), np.int64)
    results = run(cluster.a, id, {"table": path, "at": cluster.a.process.pid, "by": 0, "y": np.zeros(9, np.int64)})
    assert results["y"].tolist() == [-errno.EPERM] * 9
    assert file.exists()


def test_code_signed_with_another_key_or_none_is_never_loaded(cluster):
    for secret in ("another key", ""):
        id = hashlib.sha256(secret.encode()).hexdigest()
        plant(cluster, id, b"code", secret)
        refused(cluster.a.http.post("/execute", json={"kernel": id}), 404, "kernel-not-found")


def test_every_thread_is_confined_and_holds_no_descriptor_of_the_server(cluster):
    check_works(cluster.a)
    (worker,) = cluster.a.workers("execute")
    for thread in os.listdir(f"/proc/{worker}/task"):
        assert "NoNewPrivs:\t1\nSeccomp:\t2" in read_proc(worker, f"task/{thread}/status")
    assert len(os.listdir(f"/proc/{worker}/fd")) == 4  # the standard three, and its channel
    for resource in ("data size", "core file size", "processes", "open files"):
        assert re.search(rf"Max {resource} +\d+ +\d+", read_proc(worker, "limits"))


def private_memory(pid):
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        for start, end in re.findall(r"^(\w+)-(\w+) rw-p", read_proc(pid, "maps"), re.MULTILINE):
            memory.seek(int(start, 16))
            yield memory.read(int(end, 16) - int(start, 16))


def test_no_worker_holds_a_secret(cluster):
    check_works(cluster.a)
    secrets = {text.encode() for text in (*cluster.api_keys.split(","), cluster.signing_key, cluster.password)}

    def found_in(pid):  # the stack is among it, and with it the environment and the command line
        return {secret for region in private_memory(pid) for secret in secrets if secret in region}

    assert found_in(cluster.a.process.pid) == secrets
    assert [found_in(worker) for worker in cluster.a.workers()] == [set(), set()]


def test_it_says_at_start_what_protection_is_missing(tmp_path, redis_server, monkeypatch):
    (tmp_path / "pyseccomp.py").write_text("raise RuntimeError('Unable to find libseccomp')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with Server(tmp_path, "--no-auth", redis_url=redis_server.url) as server:
        check_works(server)
        assert "WITHOUT a seccomp sandbox" in server.log
        assert "GRAPHKILN_SIGNING_KEY is not set" in server.log
        assert server.http.get("/readyz").json()["sandbox"] == "none"
        assert server.http.get("/targets", headers={"Host": "kiln.example"}).status_code == 200
