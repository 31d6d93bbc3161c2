"""Compress, convert and measure 3D Gaussian splat scenes on an ordinary CPU.

`__init__.pyi` lists what is exported. Each name is imported on first use, to keep start-up short.
"""

import sys as _sys

import lazy_loader

from splatpack.runtime.notebook import html_views as _html_views

__version__ = "0.2.0"

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
# lazy_loader gives the package a class of its own, to keep the function `bench` from being hidden by its
# package. That package is callable instead, and cloudpickle can send only a plain module to a worker.
_sys.modules[__name__].__class__ = type(_sys)


def _scene_html(scene):
    from splatpack.display import scene_html

    return scene_html(scene)


_html_views["Splats"] = _scene_html
