"""Arrays in, arrays out: the building blocks of every format and codec."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
