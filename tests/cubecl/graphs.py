"""Edits of emitted graphs, for what no `#[cube]` function gives."""

import json

from tests.cubecl.running import CASES


def load(name):
    return json.loads(CASES[name].graph)


def dump(document):
    return json.dumps(document).encode()


def places(value):
    """Each (container, key) at any depth."""
    for key in list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


def find(document, key):
    """The first object that has the key."""
    return next(container for container, name in places(document) if name == key)
