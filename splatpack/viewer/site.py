"""The files that make up the viewer's site, whether it is served or exported."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from splatpack.viewer.libraries import LIBRARIES
from splatpack.viewer.scenes import Shown
from splatpack.viewer.server import Content

PAGE = "index.html"
_STATIC = Path(__file__).parent / "static"


def static_files() -> dict[str, bytes]:
    paths = (path for path in sorted(_STATIC.rglob("*.*")) if not path.name.startswith("."))
    return {path.relative_to(_STATIC).as_posix(): path.read_bytes() for path in paths}


def library_files(assets: Path | None) -> dict[str, bytes]:
    """Nothing, unless there is a local copy of the libraries to serve in place of the public one."""
    if assets is None:
        return {}
    return {name: data for library in LIBRARIES.values() for name, data in library.files_from(assets).items()}


def site_files(
    scenes: Sequence[Shown], pose: dict[str, Any], libraries: dict[str, bytes], budget: int | None
) -> dict[str, Content]:
    """Every file of the site, by its name there."""
    placed = dict(zip(("scene.spk", "other.spk"), scenes, strict=False))
    settings = {
        "scenes": [
            {"name": scene.name, "url": url, "size": scene.size, "isCopy": scene.is_copy}
            for url, scene in placed.items()
        ],
        "pose": pose,
        "budget": budget,
        "libraries": {
            role: {
                "name": library.release,
                "url": library.local_url if libraries else library.public_url,
                "integrity": library.integrity,
            }
            for role, library in LIBRARIES.items()
        },
    }
    files = static_files()
    # A "<" in a scene's name could otherwise end the script element that holds the settings.
    text = json.dumps(settings, allow_nan=False).replace("<", "\\u003c")
    files[PAGE] = files[PAGE].replace(b"{settings}", text.encode())
    return {**files, **libraries, **{url: scene.file for url, scene in placed.items()}}
