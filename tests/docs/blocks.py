"""The examples of a Markdown page.

Every `python` and `sh` block is one. Words after the language, which renderers ignore, change that:

    sh no-run        it is not run: it installs, serves or takes long
    sh fails         it must end with an error
    c file=main.c    in any language: it is saved under that name before the page's examples run
    text output      what the example above it prints; `...` stands for anything
"""

import re
import textwrap
from dataclasses import dataclass

from markdown_it import MarkdownIt

LANGUAGES = {"python": "python", "py": "python", "sh": "sh", "bash": "sh", "shell": "sh"}


@dataclass
class Example:
    language: str
    line: int
    code: str
    fails: bool
    output: str | None = None

    def matches(self, printed):
        pattern = ".*".join(map(re.escape, _trimmed(self.output).split("...")))
        return re.fullmatch(pattern, _trimmed(printed), re.DOTALL) is not None


def _trimmed(text):
    return "\n".join(line.rstrip() for line in textwrap.dedent(text).strip().splitlines())


def read(text):
    """The examples, and the files by name."""
    examples, files, latest = [], {}, None
    for token in MarkdownIt().parse(text):
        if token.type != "fence":
            continue
        language, *words = token.info.split() or [""]
        if names := [word.removeprefix("file=") for word in words if word.startswith("file=")]:
            files[names[0]] = token.content
        elif "output" in words:
            assert latest and latest.output is None, f"line {token.map[0] + 1}: this is the output of no example"
            latest.output = token.content
        elif language in LANGUAGES:
            latest = Example(LANGUAGES[language], token.map[0] + 1, token.content, "fails" in words)
            examples += [] if "no-run" in words else [latest]
    return examples, files
