"""`examples.py PAGE`: run a Markdown page's `sh` and `python` blocks, in order, in the working folder."""

import re
import shlex
import subprocess
import sys
import textwrap
from pathlib import Path

from splatpack.cli.main import run

_BLOCK = re.compile(r"^( *)```(sh|bash|python)\n(.*?)^\1```", re.MULTILINE | re.DOTALL)
_NOT_RUN = re.compile(
    r"(\w+=\S+ )*(git|cd|pip|pipx|uv|npm|pytest|\.ci/run|python -m (benchmarks|pip|venv))\b"
    r"|splatpack view(?!.*--export)"
)
"""Installing, testing, benchmarking, and serving until Ctrl-C."""


def blocks(page):
    """The line number, language and code of each block."""
    text = page.read_text(encoding="utf-8")
    return [(text.count("\n", 0, m.start(3)), m[2], textwrap.dedent(m[3])) for m in _BLOCK.finditer(text)]


def run_shell(code):
    lines = [re.sub(r"^uv run (--no-dev )?", "", line) for line in code.replace("\\\n", " ").splitlines()]
    lines = [line for line in lines if line.strip() and not _NOT_RUN.match(line)]
    if not all(re.fullmatch(r"splatpack [^|&;<>$*`(#]*(#.*)?", line) for line in lines):
        subprocess.run(["bash", "-euo", "pipefail", "-c", "\n".join(lines)], check=True)
        return
    for line in lines:  # Plain commands run here, which saves starting Numba for each.
        if status := run(shlex.split(line, comments=True)[1:]):
            sys.exit(f"`{line}` gave exit status {status}")


if __name__ == "__main__":
    path, names = Path(sys.argv[1]), {"__name__": "__main__"}
    for start, language, source in blocks(path):
        if language == "python":
            exec(compile("\n" * start + source, path, "exec"), names)
        else:
            run_shell(source)
