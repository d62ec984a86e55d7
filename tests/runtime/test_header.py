import subprocess

import pytest

from graphkiln_compiler.codegen.header import write_header
from graphkiln_compiler.ir.types import DTYPES
from graphkiln_compiler.signature import Argument, Signature

NAMES = ["int", "class", "run", "args", "x", "x_count", "x y", "x-y", "", "9", "NULL", "größe", "\ud800", "__LINE__"]
NAMES += ["*/ not C /*", "a\n#error", "ends\\", "*??/\n/", "\0", "\u202e"]
COMPILERS = [["cc", "-x", "c", "-std=c99"], ["c++", "-x", "c++", "-std=c++11"]]


@pytest.mark.parametrize("compiler", COMPILERS)
def test_headers_with_any_names_compile_together_without_a_warning(tmp_path, compiler):
    odd = [Argument(name, "array", "in", "float32", (name, 3)) for name in NAMES]
    typed = [Argument("x", kind, "inout", dtype) for dtype in DTYPES for kind in ("array", "scalar")]
    for number, arguments in enumerate([odd, typed, []]):
        header = write_header(f"gk_k_0000000{number}", "".join(NAMES), Signature("sdfg", tuple(arguments)))
        (tmp_path / f"{number}.h").write_text(header, encoding="ascii")
    includes = "".join(f'#include "{number}.h"\n' for number in (0, 1, 2, 0))
    main = "int main(void) { gk_run run = GK_RUN_INIT; return gk_k_00000002_call(&run) == GK_OUT_OF_BOUNDS; }\n"
    flags = ["-Wall", "-Wextra", "-Wcast-qual", "-Wshadow", "-pedantic", "-Werror", "-fsyntax-only", "-"]
    result = subprocess.run([*compiler, *flags], input=includes + main, cwd=tmp_path, text=True, capture_output=True)
    assert (result.returncode, result.stderr) == (0, "")
