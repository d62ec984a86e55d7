"""Moves `optnone` functions to a module of their own.

In an optimized module they would still pay for the good register allocator and most other machine passes.
"""

import re

_DEFINITION = re.compile(r"^(?:define [^@]*@([\w.]+)\((?:.+\n)+?}|@([\w.]+) = .*)$", re.MULTILINE)
_REFERENCE = re.compile(r"@([\w.]+)")


def split(text: str) -> tuple[str, str | None]:
    """The hot module and the cold one, if any. Each gets its own copy of the helpers and constants that it uses."""
    if " optnone " not in text:
        return text, None
    definitions = {match[1] or match[2]: match[0] for match in _DEFINITION.finditer(text)}
    shared = _DEFINITION.sub("", text)
    headers = {name: definition.partition("\n")[0] for name, definition in definitions.items()}
    cold = [name for name, header in headers.items() if header.startswith("define") and " optnone " in header]
    exported = [name for name, header in headers.items() if not re.match(r"(define|\S+ =) (internal|private) ", header)]

    declared = {name: "declare " + headers[name].removeprefix("define internal ").removesuffix("{") for name in cold}
    visible = {name: definitions[name].replace("define internal", "define hidden", 1) for name in cold}
    hot_part, cold_part = _reachable(exported, definitions | declared), _reachable(cold, definitions | visible)
    # The copies are renamed, since the `asm` artifact holds both modules.
    helpers = definitions.keys() - set(cold)
    cold_part = _REFERENCE.sub(lambda match: match[0] + (".cold" if match[1] in helpers else ""), cold_part)
    return shared + hot_part, shared + cold_part


def _reachable(roots: list[str], definitions: dict[str, str]) -> str:
    found, waiting = set(roots), list(roots)
    while waiting:
        new = (set(_REFERENCE.findall(definitions[waiting.pop()])) & definitions.keys()) - found
        found |= new
        waiting += new
    return "\n".join(definition for name, definition in definitions.items() if name in found)
