"""Runs each page's examples in order, against a real server, in a scratch folder that has `examples/`."""

import contextlib
import io
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.docs import blocks
from tests.support.servers import require

ROOT = Path(__file__).parents[2]
PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if blocks.read(page.read_text())[0]]

# Running these would reach beyond the scratch folder and the test's own server.
NEVER_RUN = re.compile(r"graphkiln serve|\b(pip3?|uv|apt-get|apt|sudo|docker|kubectl|helm|make|cargo|git|pytest) ")


def run_python(example, code, namespace):
    path = Path(f"line_{example.line}.py").absolute()
    path.write_text(code)  # docc reads a function's source
    expectation = pytest.raises(Exception) if example.fails else contextlib.nullcontext()
    with contextlib.redirect_stdout(io.StringIO()) as printed, expectation:
        exec(compile(code, path, "exec"), namespace)
    return printed.getvalue()


def run_shell(example, code):
    for program in set(re.findall(r"(?:^|[|(] ?)(cc|curl|jq|dot) ", code, re.MULTILINE)):
        require(program)
    # Left alone, curl ends well whatever the server says.
    strict = "" if example.fails else 'curl() { command curl --fail-with-body "$@"; }\n'
    command = ["bash", "-e", "-o", "pipefail", "-c", strict + code]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", timeout=120)
    assert bool(done.returncode) == example.fails, f"line {example.line}:\n{code}\n{done.stdout}\n{done.stderr}"
    return done.stdout


def run_page(text, url):
    examples, files = blocks.read(text)
    namespace = {"__name__": "__main__"}
    for name, content in files.items():
        Path(name).write_text(content)
    for example in examples:
        commands = re.sub("#.*", "", example.code) if example.language == "sh" else ""
        assert not NEVER_RUN.search(commands), f"line {example.line}: fence this block as `sh no-run`"
    for example in examples:
        code = re.sub(r"(http://)?(localhost|127\.0\.0\.1):8000", url, example.code)
        printed = run_python(example, code, namespace) if example.language == "python" else run_shell(example, code)
        assert example.output is None or example.matches(printed), f"line {example.line} printed:\n{printed}"


@pytest.fixture
def scratch(server, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GRAPHKILN_URL", server.url)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_work(page, server, scratch):
    run_page(page.read_text(), server.url)


@pytest.mark.parametrize(
    "page",
    [
        "```sh\nfalse | cat\ntrue\n```",
        "```sh\ncurl localhost:8000/nowhere\n```",
        "```sh\ngraphkiln serve --help\n```",
        "```sh fails\ntrue\n```",
        "- item\n  ```python\n  print(1, 2)\n  ```\n\n```text output\n... 3\n```",
    ],
)
def test_a_wrong_example_is_noticed(page, server, scratch):
    with pytest.raises(AssertionError, match=r"line \d"):
        run_page(page, server.url)
