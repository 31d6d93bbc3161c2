"""Finding the scene and the training poses in a trainer's output folder."""

from __future__ import annotations

import re
from pathlib import Path

from splatpack.errors import FormatError, SplatpackError
from splatpack.formats.reading import folder_index, open_source
from splatpack.formats.recognise import LCC_ENDINGS
from splatpack.formats.registry import PLY, SEED_CLOUDS, scene_format

RUN_FILES = frozenset(
    {"cameras.json", "cfg_args", "exposure.json", "input.ply"}  # The reference trainer's viewer needs these.
    | {"cfg.yml", "config.yml", "dataparser_transforms.json"}  # gsplat and nerfstudio.
)
"""The poses and settings without which a run's scenes could not be opened or evaluated as before."""

_CHECKPOINTS = (
    "point_cloud/iteration_*/point_cloud.ply",  # The reference trainer and its descendants.
    "iteration_*/point_cloud.ply",
    "ply/point_cloud_*.ply",  # gsplat.
    "point_cloud_*.ply",
    "export_*.ply",  # Brush.
    "splat_*.ply",  # OpenSplat.
    "point_cloud/iteration_*/point_cloud.spk",  # A run that a batch has archived.
    "ply/point_cloud_*.spk",
)


def find_scene(folder: Path) -> Path:
    """The latest checkpoint in a trainer's folder, or the only scene in any other.

    A master wins over the exports beside it: a checkpoint first, then a lone PLY.
    """
    for pattern in _CHECKPOINTS:
        numbered = re.compile(re.escape(pattern).replace(r"\*", r"(\d+)"))
        matches = [numbered.fullmatch(path.relative_to(folder).as_posix()) for path in folder.glob(pattern)]
        if steps := [(int(match[1]), folder / match[0]) for match in matches if match]:
            final = folder / "splat.ply"  # OpenSplat numbers all but the last.
            return final if pattern.startswith("splat_") and final.is_file() else max(steps)[1]
    files = sorted(path for path in folder.iterdir() if path.is_file() and not path.name.startswith("."))
    formats = {path: scene_format(path.name) for path in files if path.name.lower() not in SEED_CLOUDS}
    masters = [path for path, format in formats.items() if format is PLY]
    index = folder_index(str(folder))
    if index and not (len(masters) == 1 and _opens(masters[0])) and (len(masters) < 2 or _opens(Path(index))):
        return Path(index)
    unread = [
        path for path in files if path.name.lower().endswith(LCC_ENDINGS)
    ]  # Opening one says what to do.
    scenes = masters or unread or [path for path, format in formats.items() if format]
    if len(scenes) > 1:
        names = ", ".join(path.name for path in scenes[:4]) + ", ..." * (len(scenes) > 4)
        raise FormatError(
            f"{folder}: holds several scenes ({names}); name one, or run a batch with --out-dir"
        )
    if not scenes:
        raise FormatError(f"{folder}: is a folder with no scene in it; --out-dir also searches folders below")
    return scenes[0]


def _opens(path: Path) -> bool:
    """A PLY beside a SOG may be its collision mesh, and a meta.json may be a trainer's own."""
    try:
        open_source(path).close()
    except SplatpackError:
        return False
    return True


def training_root(scene: Path) -> Path | None:
    """The output folder of the run that a checkpoint of the reference trainer belongs to."""
    scene = scene.absolute()
    return scene.parents[2] if scene.match("point_cloud/iteration_*/point_cloud.*") else None


def find_cameras(scene: Path) -> Path | None:
    """The poses that belong to a scene found in a folder.

    A transforms.json is not taken: nerfstudio moves and scales the scene away from the frame of its poses.
    """
    root = training_root(scene) or scene.parent
    return next((path for path in (root / "cameras.json", root / "sparse" / "0") if path.exists()), None)
