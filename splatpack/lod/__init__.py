"""Levels of detail: the tree of merged splats, and choosing what to draw of it."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
