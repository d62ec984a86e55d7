"""Builds a graph for a GPU, and runs it without one."""

import os
import re
import subprocess
from contextlib import closing
from dataclasses import replace
from functools import lru_cache
from importlib import metadata

import numpy as np

from graphkiln_compiler import pipeline
from graphkiln_compiler.gpu.running import Run
from graphkiln_compiler.gpu.schedule import schedule
from graphkiln_compiler.ir.verifier import verify
from tests.cubecl import running as cubecl
from tests.gpu.emulator import Emulator
from tests.support import kernels

ALL_CASES = os.environ.get("GRAPHKILN_ALL_CASES") == "1"


@lru_cache(maxsize=8)
def build(graph, target="cuda-sm90", math="fast"):
    prepared = kernels.prepare(graph, target, math)
    return prepared, pipeline.build(prepared)


def assemble(built):
    """What `ptxas -v` says about the PTX."""
    ptxas = next(file for file in metadata.files("nvidia-cuda-nvcc") if file.name == "ptxas").locate()
    command = [ptxas, "-v", f"-arch={built.manifest['target']['cpu']}", "-o", os.devnull, "-"]
    done = subprocess.run(command, input=built.files["ptx"], capture_output=True, check=False)
    assert done.returncode == 0, done.stderr.decode()
    report = done.stderr.decode()
    assert re.findall(r"entry function '(\w+)'", report) or b".entry" not in built.files["ptx"]
    return report


def bind(signature, inputs, shapes=None, query=None):
    return cubecl.bind(signature, inputs, query) if query else kernels.bind(signature, inputs, shapes)


def addresses(signature, arguments):
    """Also the arrays that they point into, which the caller must keep."""
    arrays = [np.asarray(arguments[a.name], a.dtype) for a in signature.arguments]
    return arrays, [(array.ctypes.data, array.nbytes) for array in arrays]


def run_on(make_device, graph, inputs, shapes=None, query=None, memory_limit=1 << 30, **options):
    prepared, built = build(graph, **options)
    arguments = bind(prepared.signature, inputs, shapes, query)
    _arrays, args = addresses(prepared.signature, arguments)
    with closing(Run(built.manifest, make_device(built), args, memory_limit)) as run:
        run.upload()
        run.launch()
        run.download()
    return kernels.results(prepared.signature, arguments)


def emulate(graph, inputs, shapes=None, query=None, **options):
    return run_on(lambda built: Emulator(built.files["llvm"].decode()), graph, inputs, shapes, query, **options)


def run_as_cubes(graph, inputs, shapes=None, math="fast"):
    """The GPU's schedule, compiled as if it were a CubeCL kernel for this CPU, which guards every access anew."""
    prepared = kernels.prepare(graph, math=math)
    kernel = schedule(prepared.kernel, math, pipeline.size_parameters(prepared.kernel, prepared.signature))
    verify(kernel)
    arguments = bind(prepared.signature, inputs, shapes)
    kernels.call_native(replace(kernel, assumptions=()), arguments, math=math)
    return kernels.results(prepared.signature, arguments)
