"""Runs a CubeCL graph at any stage of its way to native code."""

from functools import lru_cache

import numpy as np

from graphkiln_compiler import pipeline
from graphkiln_compiler.cubes import split_barriers
from graphkiln_compiler.ir import interpreter
from graphkiln_compiler.ir.verifier import verify
from graphkiln_compiler.native import LoadedKernel
from graphkiln_compiler.sizes import Resolver
from tests.support import kernels
from tests.support.cases import cases

CASES = {case.name: case for case in cases("cubecl")}
STAGES = ("lockstep", "split", "native")


def bind(signature, inputs, query):
    numbers = {key: tuple(map(int, text.split(","))) for key, text in query.items()}
    shapes, strides = (
        {key.removeprefix(family): value for key, value in numbers.items() if key.startswith(family)}
        for family in ("shape.", "strides.")
    )
    kinds = {argument.name: argument.kind for argument in signature.arguments}
    arrays = {name: np.array(value, order="C") for name, value in inputs.items() if kinds[name] == "array"}
    scalars = {name: np.asarray(value).item() for name, value in inputs.items() if kinds[name] == "scalar"}
    uploads = {name: array.shape for name, array in arrays.items()}
    sizes = Resolver(signature).resolve(uploads, scalars, shapes, False, numbers.get("cubes"), strides)
    return arrays | scalars | sizes.values


@lru_cache(maxsize=64)
def _loaded(graph, target):
    built = pipeline.build(kernels.prepare(graph, target))
    return LoadedKernel(built.files["object"], built.manifest["symbol"])


def run(stage, graph, inputs, query, target="host", **limits):
    prepared = kernels.prepare(graph)
    arguments = bind(prepared.signature, inputs, query)
    if stage == "native":
        kernels.call(_loaded(graph, target), prepared.kernel, arguments, **limits)
    else:
        kernel = split_barriers(prepared.kernel) if stage == "split" else prepared.kernel
        verify(kernel)
        interpreter.run(kernel, arguments, max_iterations=10**7)
    return kernels.results(prepared.signature, arguments)
