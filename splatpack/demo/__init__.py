"""A generated scene that stands in for a capture: a still life, with cameras that circle it."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
