"""Runs real docc on Python source text."""

import importlib.util
import tempfile
import textwrap
from pathlib import Path

from docc.python import native


def export(source, inputs, expand=False):
    """(graph bytes, the plain function) for source that defines `f`. docc reads a function's text from its file."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.py"
        path.write_text("import numpy as np\n" + textwrap.dedent(source))
        spec = importlib.util.spec_from_file_location("model", path)
        spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
        sdfg = native(module.f).to_sdfg(*inputs.values())
    if expand:
        sdfg.expand()
    return sdfg.to_json().encode(), module.f
