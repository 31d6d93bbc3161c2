"""What rate control needs from an output format.

One number steers every format: the price, which is the mean squared error that one bit is worth. An
encoder keeps a splat, or spends a bit on it, where that saves more error than the price.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from splatpack.codec.sensitivity import Sensitivity
from splatpack.formats.base import WriteReport
from splatpack.runtime.outputs import Output
from splatpack.scene import Splats


class Measured(NamedTuple):
    """Splats in Morton order, none with NaN, and what their errors cost."""

    splats: Splats
    sensitivity: Sensitivity

    def take(self, rows: slice | np.ndarray) -> Measured:
        return Measured(self.splats[rows], self.sensitivity[rows])


class Encoded(NamedTuple):
    decoded: Splats
    """Exactly what a reader of the file will get, in the scene's own axes and origin."""
    rows: np.ndarray
    """The row that each decoded splat came from."""
    payload: Any
    """What `write` needs of this region. It pickles, and is small beside the splats."""


Payloads = Callable[[], Iterable[Any]]
"""Gives the payload of every region in turn, each time that it is called."""


class Encoder(ABC):
    """Encodes a scene region by region. It pickles, never changes, and serves any number of threads."""

    one_price: ClassVar[bool] = False
    """Whether all regions of a file must be encoded at the same price."""
    fixed_width: ClassVar[bool] = False
    """Whether every splat takes the same bytes."""
    shares_sh: ClassVar[bool] = False
    """Whether splats share their higher SH through a palette."""

    def warming_up(self) -> AbstractContextManager[None]:
        """Held while the scene is measured, so that the encoder's kernels may compile meanwhile."""
        return nullcontext()

    @abstractmethod
    def fitted(self, sample: Sequence[Measured], price: float) -> Self:
        """An encoder with whatever all regions share, such as a model or a palette, fitted near `price`.

        `sample` is a spread of runs of neighbouring splats, or the whole scene if that is one region.
        """

    @abstractmethod
    def encode(self, region: Measured, price: float) -> Encoded:
        """Size and error must follow the price smoothly, so that a search can land within a few percent."""

    @abstractmethod
    def size(self, payloads: Payloads) -> int:
        """Exactly how many bytes `write` would write."""

    @abstractmethod
    def write(self, output: Output, payloads: Payloads) -> WriteReport:
        """Write the file, holding no more than the memory budget allows."""
