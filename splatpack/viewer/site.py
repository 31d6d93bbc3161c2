"""The files that make up the viewer's site, whether it is served or exported."""

from __future__ import annotations

from pathlib import Path

STAGES = frozenset(
    {"lossless", "half", "step", "sh_bands", "range", "chunks"}
    | {"smallest_three", "alpha", "codebook", "adaptive", "extras"}
)
"""Those that static/spk decodes."""

_STATIC = Path(__file__).parent / "static"


def static_files() -> dict[str, bytes]:
    paths = (path for path in sorted(_STATIC.rglob("*.*")) if not path.name.startswith("."))
    return {path.relative_to(_STATIC).as_posix(): path.read_bytes() for path in paths}
