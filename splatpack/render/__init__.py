"""Cameras, the rasteriser and its gradients, and measures of what a picture or a scene has lost."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
