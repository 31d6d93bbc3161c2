"""The column codecs of `.spk`, as named stages that can be swapped and added to. No file I/O."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
