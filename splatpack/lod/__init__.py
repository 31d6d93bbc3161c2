"""Levels of detail: the tree of merged splats, and choosing what to draw of it."""

from splatpack.runtime.lazy import lazy_exports

__all__, __getattr__, __dir__ = lazy_exports(__name__, {"hierarchy": ["Cut", "Hierarchy"]})
