"""Time every kernel and job beside its baselines, and print a Markdown table."""

from __future__ import annotations

import argparse
import compileall
import json
import os
import pkgutil
import platform
import sys
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path

import splatpack
from benchmarks import _matrix
from benchmarks._results import HEADINGS, Line, Result, run_row, table_line
from benchmarks._timing import Budget
from benchmarks.harness import CAMPSITE, HUGE, LARGE, PLUSH, ROWS, SHORT, SMALL, Row, loaded_scene
from splatpack.runtime.report import json_value

_SIZES = (SMALL, SHORT, PLUSH, LARGE, HUGE, CAMPSITE)


def parse(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument(
        "names",
        nargs="*",
        help="run only these topics, and the rows whose names hold one of these. `matrix` times every "
        "command and its Python twin on plush and campsite; "
        "words after it choose among its jobs",
    )
    parser.add_argument("--size", action="append", choices=_SIZES, help="default: 10k, plush and 3M")
    parser.add_argument(
        "--short", action="store_true", help="the quick form for CI: 200k splats, loose floors"
    )
    parser.add_argument("--check", action="store_true", help="exit with 1 if a row misses a recorded limit")
    parser.add_argument("--no-baselines", action="store_true", help="time splatpack alone")
    parser.add_argument("--list", action="store_true", help="name the rows and run none")
    parser.add_argument("--markdown", type=Path, metavar="FILE", help="also save the table")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also save every measurement")
    return parser.parse_args(arguments)


def chosen_rows(names: list[str]) -> list[Row]:
    rows = []
    for topic in pkgutil.iter_modules([str(Path(__file__).parent)]):
        if not topic.name.startswith("_") and topic.name != "harness":
            known = len(ROWS)
            import_module(f"benchmarks.{topic.name}")
            rows += [(topic.name, row) for row in ROWS[known:]]
    wanted = [name.lower() for name in names] or [""]
    return [row for topic, row in rows if any(name == topic or name in row.name.lower() for name in wanted)]


def main(arguments: list[str] | None = None) -> int:
    options = parse(arguments)
    is_matrix = options.names[:1] == ["matrix"]
    rows = chosen_rows([] if is_matrix else options.names)
    if options.list:
        print("\n".join(f"{row.name} ({', '.join(row.sizes)})" for row in rows))
        return 0
    if is_matrix:
        headings = _matrix.HEADINGS
        table = _matrix.table(rows, options.names[1:], options.size, not options.no_baselines)
    else:
        sizes = options.size or ([SHORT] if options.short else [SMALL, PLUSH, LARGE])
        if not any(size in row.sizes for row in rows for size in sizes):
            print("No row matches; --list names them.", file=sys.stderr)
            return 2
        headings = HEADINGS
        table = _table(rows, sizes, Budget(0.3 if options.short else 2.0), not options.no_baselines)
    # The peers' installers did this for them. Under PYTHONDONTWRITEBYTECODE, a checkout would never have it.
    compileall.compile_dir(splatpack.__path__[0], quiet=2)
    machine = f"{platform.platform()}, {os.cpu_count()} cores, Python {platform.python_version()}"
    lines = [machine, "", table_line(headings), table_line(["---"] * len(headings))]
    print("\n".join(lines), flush=True)
    results: list[Result] = []
    for cells, measured in table:
        results += measured
        lines.append(table_line(cells))
        print(lines[-1], flush=True)
    if options.markdown:
        options.markdown.write_text("\n".join(lines) + "\n", encoding="utf-8")
    if options.json:
        options.json.write_text(json.dumps(json_value(results), indent=1), encoding="utf-8")
    failed = [f"{result.name} ({result.size})" for result in results if result.failures]
    if failed:
        print(f"Missed a recorded limit: {', '.join(failed)}", file=sys.stderr)
    return int(options.check and bool(failed))


def _table(rows: list[Row], sizes: list[str], budget: Budget, baselines: bool) -> Iterator[Line]:
    for size in sizes:
        for row in (row for row in rows if size in row.sizes):
            result = _measured(row, size, budget, baselines)
            yield result.cells(), [result]
        loaded_scene.cache_clear()


def _measured(row: Row, size: str, budget: Budget, baselines: bool) -> Result:
    """A shared machine can stall any one measurement, so a short row that misses gets two more tries."""
    for _ in range(3 if size == SHORT else 1):
        result = run_row(row, size, budget, baselines)
        if not result.failures:
            break
    return result


if __name__ == "__main__":
    sys.exit(main())
