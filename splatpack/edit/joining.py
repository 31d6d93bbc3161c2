"""Several scenes as one, each where it was in the world."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from splatpack.edit.attributes import set_sh_degree
from splatpack.edit.georeference import georeferenced
from splatpack.edit.sources import ChainedSource, MappedSource, first_block
from splatpack.edit.transforms import moved, shift_loss
from splatpack.errors import LimitError, OptionError
from splatpack.kernels.affine import AffineTransform
from splatpack.kernels.sh_rotation import axes_matrix
from splatpack.scene import EXACT_SUFFIX, Metadata, RenderMode, Splats, is_passive
from splatpack.source import MemorySource, Source

# The most rounding that moving to another scene's origin may add, as a share of a typical splat's size.
_LOSS_LIMIT = 0.02


def merge(scenes: Sequence[Splats]) -> Splats:
    """The splats of all scenes, in order. See `merge_sources`."""
    return merge_sources([MemorySource(scene) for scene in scenes]).read()


def merge_sources(sources: Sequence[Source]) -> Source:
    """One source with the splats of all, in order. Closing it closes them.

    It has the highest SH degree, every extra column (0 where a scene lacks it), the first scene's origin
    and offset comments, and the first axes that are recorded. Its header's notes say what else had to give.
    """
    if not sources:
        raise OptionError("there are no scenes to merge")
    if len(sources) == 1:
        return sources[0]
    headers = [source.header for source in sources]
    meta = _common_metadata(sources)
    degree = max(header.sh_degree for header in headers)
    extras = {
        name: np.result_type(*(header.extras[name] for header in headers if name in header.extras))
        for name in dict.fromkeys(name for header in headers for name in header.extras)
        if not name.endswith(EXACT_SUFFIX)
    }
    notes = []
    for source, header in zip(sources, headers, strict=True):
        notes += [f"{source.name}: {note}" for note in header.notes]
        if (header.meta.mode == "antialiased") != (meta.mode == "antialiased"):
            notes.append(f"{source.name} is drawn in {meta.mode} mode now: a scene has only one mode.")
        elif header.meta.screen_filter != meta.screen_filter:
            notes.append(f"{source.name} is drawn with a screen filter of {meta.screen_filter:g} px² now.")
        if missing := [name for name in extras if name not in header.extras and not is_passive(name)]:
            notes.append(f"{source.name} has no {', '.join(missing)}: filled with 0.")
    merged = ChainedSource([_conformed(source, meta, degree, extras) for source in sources])
    merged.header = replace(merged.header, format="merged", details={}, notes=tuple(notes))
    return merged


def _common_metadata(sources: Sequence[Source]) -> Metadata:
    metas = [source.header.meta for source in sources]
    placed = [georeferenced(meta) for meta in metas]
    systems = {meta.crs.upper(): s.name for s, meta in zip(sources, placed, strict=True) if meta.crs}
    if len(systems) > 1:
        raise OptionError(f"{' and '.join(systems.values())} are in different coordinate reference systems")
    leader = next((source.header.meta for source in sources if source.header.count), metas[0])
    # Discs are ordinary splats with no thickness, so the default mode can hold them too.
    balance = sum(s.header.count * (1 if s.header.meta.mode == "antialiased" else -1) for s in sources)
    mode: RenderMode = "antialiased" if balance > 0 else "default"
    mode = metas[0].mode if len({meta.mode for meta in metas}) == 1 else mode
    crs = next((meta.crs for meta in placed if meta.crs), None)
    return Metadata(
        mode=mode,
        comments=tuple(
            dict.fromkeys([*leader.comments, *(line for meta in placed for line in meta.comments)])
        ),
        axes=next((meta.axes for meta in [leader, *metas] if meta.axes), None),
        origin=leader.origin,
        crs=leader.crs if georeferenced(leader).crs else crs,
        filter_variance=next((meta.filter_variance for meta in metas if meta.mode == mode), None),
        ply_lines=tuple(dict.fromkeys(line for meta in metas for line in meta.ply_lines)),
    )


def _turn(meta: Metadata, axes: str | None) -> np.ndarray:
    return axes_matrix(meta.axes, axes) if meta.axes and axes else np.eye(3)


def _conformed(source: Source, meta: Metadata, degree: int, extras: dict[str, np.dtype]) -> Source:
    turn = _turn(source.header.meta, meta.axes)
    shift = turn @ georeferenced(source.header.meta).origin - georeferenced(meta).origin
    if shift.any() and shift_loss(first_block(source), shift, turn) > _LOSS_LIMIT:
        raise LimitError(
            f"{source.name}: lies {np.linalg.norm(shift):,.0f} units from the first scene, too far to keep "
            "its detail; bring it closer with --translate or --recentre before merging"
        )
    affine = AffineTransform(np.c_[turn, shift])

    def conform(block: Splats) -> Splats:
        block, zeros = moved(block, affine), np.zeros(len(block), bool)
        columns = {
            name: block.extras.get(name, zeros).astype(kind, copy=False) for name, kind in extras.items()
        }
        return set_sh_degree(block, degree).replace(extras=columns, meta=meta)

    return MappedSource(source, conform)
