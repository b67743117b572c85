"""Finds the examples in the manual. Given a page, it prints the C++ ones as a program.

An example is a block fenced as `python` or `cpp`, or an indented block that mentions `ckpt`, which
holds a command on each line. Where commands start with `$ `, the other lines are what they print,
with `...` for any text.
"""

import re
import sys
import textwrap
from pathlib import Path
from typing import NamedTuple

BLOCK = re.compile(
    r"^```(?P<language>\w+)\n(?P<fenced>.*?)^```$"
    r"|(?<=\n\n)(?P<indented>(?: {4}[^\n]*\n+)+)",
    re.MULTILINE | re.DOTALL,
)


class Example(NamedTuple):
    language: str
    line: int
    code: str


def examples(page):
    text = page.read_text()
    for block in BLOCK.finditer(text):
        line = text.count("\n", 0, block.start(block.lastgroup)) + 1
        if block["language"] in ("python", "cpp"):
            yield Example(block["language"], line, block["fenced"])
        elif re.search(r"\bckpt ", block["indented"] or ""):
            yield Example("shell", line, textwrap.dedent(block["indented"]).strip())


def commands(code):
    """Each command, with its output or None."""
    if not code.startswith("$ "):
        return [(line, None) for line in code.splitlines()]
    sessions = (session.partition("\n") for session in code[2:].split("\n$ "))
    return [(command, output.strip()) for command, _, output in sessions]


def program(page):
    blocks = (
        f'{{\n#line {line} "{page}"\n{code}}}\n'
        for language, line, code in examples(page)
        if language == "cpp"
    )
    return f'#include "scene.h"\n\nint main() {{\n{"".join(blocks)}}}'


if __name__ == "__main__":
    print(program(Path(sys.argv[1])))
