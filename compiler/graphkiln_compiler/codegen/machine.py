"""Runs LLVM on one module of IR text, and frees all that it allocated."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from llvmlite import binding

from graphkiln_compiler.codegen.target import Target
from graphkiln_compiler.errors import CompilerBug

# The IR arrives vectorized and scheduled. The code generator hoists invariants and reduces strength by itself.
_PASSES = ("sroa", "simplify_cfg", "loop_rotate", "new_gvn", "simplify_cfg")


def compile_object(text: str, target: Target) -> bytes:
    with _optimized(text, target) as module:
        return bytes(target_machine(target).emit_object(module))


def compile_assembly(text: str, target: Target) -> str:
    with _optimized(text, target) as module:
        return str(target_machine(target).emit_assembly(module))


@cache
def target_machine(target: Target) -> Any:
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    return binding.Target.from_triple(target.triple).create_target_machine(
        cpu=target.cpu, features=target.feature_string, opt=2, reloc="pic", codemodel="small"
    )


@cache
def _data_layout(target: Target) -> str:
    with target_machine(target).target_data as data:
        return f'target datalayout = "{data}"\n'


@contextmanager
def _optimized(text: str, target: Target) -> Iterator[Any]:
    # The global context never lets go of a constant or a type.
    with binding.create_context() as context:
        try:
            module = binding.parse_assembly(_data_layout(target) + text, context)
        except RuntimeError as error:
            raise CompilerBug(str(error)) from error
        with module:
            try:
                module.verify()
            except RuntimeError as error:
                raise CompilerBug(f"invalid LLVM IR: {error}") from error
            _run_passes(module, target)
            yield module


def _run_passes(module: Any, target: Target) -> None:
    manager = binding.create_new_module_pass_manager()
    for name in _PASSES:
        getattr(manager, f"add_{name}_pass")()
    with binding.PipelineTuningOptions() as tuning, binding.PassBuilder(target_machine(target), tuning) as builder:
        manager.run(module, builder)
    # The manager's own close() frees nothing.
    binding.ffi.lib.LLVMPY_DisposeNewModulePassManger(manager)
    manager.detach()
