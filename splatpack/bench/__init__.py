"""Sweeping codecs over scenes: sizes, rendered quality, times and memory, as tables, plots and a page.

`splatpack.bench` is both this package and the function `splatpack.bench.sweep.bench`.
"""

import sys
from types import ModuleType
from typing import Any

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


class _CallablePackage(ModuleType):
    """Importing a package sets its name on its parent, which would hide a function of the same name."""

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        return __getattr__("bench")(*arguments, **options)


sys.modules[__name__].__class__ = _CallablePackage
