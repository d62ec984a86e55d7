"""The embedded pool, in a shared library made by the real linker."""

import subprocess
from pathlib import Path

import pytest

from graphkiln_compiler.codegen.header import write_header
from graphkiln_compiler.cores import usable_cores
from graphkiln_compiler.signature import Signature
from tests.runtime.kernels import counting, object_of


@pytest.fixture(scope="module")
def scenario(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lifetime")
    (folder / "kernel.h").write_text(write_header("gk_unused", "counting", Signature("trace", ())))
    for symbol in ("first", "second"):
        (folder / f"{symbol}.o").write_bytes(object_of(counting, symbol=symbol))
    strict = "-Wl,--fatal-warnings,-z,text,-z,defs"
    for command in (
        ["-shared", strict, "first.o", "second.o", "-o", "kernels.so", "-lm"],
        ["-I.", Path(__file__).with_name("lifetime.c"), "-o", "lifetime", "-ldl"],
    ):
        subprocess.run(["cc", *command, "-lpthread"], cwd=folder, check=True)

    def run(name):
        result = subprocess.run(["./lifetime", "./kernels.so", name], cwd=folder, capture_output=True, timeout=60)
        assert (result.returncode, result.stderr) == (0, b"")
        return result.stdout

    return run


@pytest.mark.parametrize("name", ["share", "concurrent", "fork", "unload", "idle", "faults"])
def test_scenario(scenario, name):
    assert scenario(name) == b""


def test_without_settings_a_kernel_uses_every_usable_core(scenario):
    assert int(scenario("default")) == min(usable_cores(), 256)
