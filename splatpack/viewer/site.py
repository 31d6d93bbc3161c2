"""The files that make up the viewer's site, whether it is served or exported."""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path

from splatpack.optimize.framing.orbit import NARROW_SWEEP, Orbit
from splatpack.runtime.outputs import Output
from splatpack.viewer.libraries import LIBRARIES
from splatpack.viewer.scenes import Shown, input_files
from splatpack.viewer.server import PAGE, Content, pieces_of

_STATIC = Path(__file__).parent / "static"
_SCENE_FILES = ("scene.spk", "other.spk")
_MOST_PAGE_BYTES = 1 << 20


@dataclass(frozen=True)
class Site:
    scenes: list[Shown]
    files: dict[str, Content]
    """By their names in the site."""

    def export(self, page: str, force: bool) -> None:
        """Write the files beside `page`. A scene that only an earlier page there named is removed."""
        with Output(page, force, input_files(self.scenes)) as output:
            if earlier := output.earlier():
                with earlier:
                    text = earlier.read(0, min(earlier.size, _MOST_PAGE_BYTES))
                for name in _SCENE_FILES:
                    if f'"url": "{name}"'.encode() in text:
                        output.retire(name)
            for name, content in self.files.items():
                (output.file if name == PAGE else output.sibling(name)).writelines(pieces_of(content))


def static_files() -> dict[str, bytes]:
    paths = (path for path in sorted(_STATIC.rglob("[!.]*")) if path.is_file())
    return {path.relative_to(_STATIC).as_posix(): path.read_bytes() for path in paths}


def library_files(assets: Path | None) -> dict[str, bytes]:
    """Nothing, unless there is a local copy of the libraries to serve in place of the public one."""
    if assets is None:
        return {}
    return {name: data for library in LIBRARIES.values() for name, data in library.files_from(assets).items()}


def make_site(scenes: list[Shown], opening: Orbit, libraries: dict[str, bytes], budget: int | None) -> Site:
    placed = dict(zip(_SCENE_FILES, scenes, strict=False))
    metas = [scene.source.header.meta for scene in scenes]
    settings = {
        "scenes": [
            {"name": scene.name, "url": url, "size": scene.size, "isCopy": scene.is_copy}
            for url, scene in placed.items()
        ],
        "pose": opening.pose(),
        # Indoors, the first drag round the target would carry the eye through a wall.
        "mode": "fly" if opening.sweep <= NARROW_SWEEP else "orbit",
        "budget": budget,
        # The engine has one screen filter for all antialiased scenes.
        "filterVariance": next((meta.screen_filter for meta in metas if meta.mode == "antialiased"), None),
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
    return Site(scenes, {**files, **libraries, **{url: scene.file for url, scene in placed.items()}})
