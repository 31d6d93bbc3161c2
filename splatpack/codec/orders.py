"""The orders in which a codec can store its splats."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from splatpack.scene import Splats


@dataclass(frozen=True)
class Order:
    spatial: bool
    """Whether the whole scene is first sorted by Morton code, so that each block is one compact region."""
    within_block: Callable[[Splats], np.ndarray] | None = None
    """Gives a permutation of a block's rows."""


ORDERS = {"input": Order(False), "morton": Order(True)}
"""Add an entry to try an order of your own. A decoder does not need it."""
