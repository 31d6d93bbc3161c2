"""A generated scene that stands in for a capture: a still life, with cameras that circle it."""

from splatpack.runtime.lazy import lazy_exports

__all__, __getattr__, __dir__ = lazy_exports(__name__, {"generate": ["demo_cameras", "demo_scene"]})
