"""Deals a module's threaded loops out between two modules, so that LLVM can work on both at once."""

import re

from graphkiln_compiler.codegen.text import Module

_LEAST_LINES = 100  # of each module. Starting one costs LLVM as much as 50 lines do
_TASK = re.compile(r"body\.task\d+")
_NAME = re.compile(r"@([\w.]+)")


def divided(module: Module) -> list[Module]:
    """The cut depends on the text alone, so the object is the same on any number of cores."""
    lines = {name: part.count("\n") for name, part in module.parts.items()}
    tasks = sorted(filter(_TASK.fullmatch, lines), key=lambda name: -lines[name])
    kept, moved, gone = lines["body"], 0, []
    for name in tasks:
        if moved < kept:
            moved += lines[name]
            gone.append(name)
        else:
            kept += lines[name]
    if min(moved, kept) < _LEAST_LINES:
        return [module]
    exported = [name for name, part in module.parts.items() if re.match("define (?!internal)", part)]
    declared = {name: f"declare hidden void @{name}()" for name in gone}  # only their addresses are taken
    defined = {name: module.parts[name].replace("internal", "hidden", 1) for name in gone}
    return [_reached(module, module.name, exported, declared), _reached(module, "tasks", gone, defined)]


def _reached(whole: Module, name: str, roots: list[str], changed: dict[str, str]) -> Module:
    """Both modules get a copy of the tables and math functions that both use."""
    parts, needed, waiting = whole.parts | changed, set(roots), list(roots)
    while waiting:
        found = (parts.keys() & _NAME.findall(parts[waiting.pop()])) - needed
        needed |= found
        waiting += found
    module = Module(whole.target, name)
    module.parts = {key: part for key, part in parts.items() if key in needed or not part.startswith(("define", "@"))}
    return module
