"""Cameras, the rasteriser and its gradients, and measures of what a picture or a scene has lost."""

from splatpack.runtime.lazy import lazy_exports

__all__, __getattr__, __dir__ = lazy_exports(
    __name__,
    {
        "camera": ["Camera"],
        "frame": ["Frame", "Gradients"],
        "renderer": ["Renderer"],
    },
)
