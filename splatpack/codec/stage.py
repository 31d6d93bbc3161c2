"""A stage turns some attributes of a block of splats into named columns, and back.

The rules that every stage obeys:

* It is a dataclass. Its fields are its settings, and they survive JSON.
* `encode` gives the same column names, types and row shapes for every block of a file.
* `encode` and `decode` are called from many threads, and leave the stage as it is.
* `decode` gets what a file holds, so it checks lengths and indices before a kernel sees them, and
  raises `ValueError` on a fault.
"""

from __future__ import annotations

import copy
import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, Self

import numpy as np

from splatpack.codec.columns import Columns, as_array
from splatpack.errors import OptionError
from splatpack.scene import Splats, attribute_shapes

SECTIONS = {
    "positions": "positions",
    "log_scales": "scales",
    "rotations": "rotations",
    "opacities": "opacity",
    "sh_dc": "colour",
    "sh_rest": "sh",
    "extras": "extras",
}
"""What a stage can yield, and the heading under which its bytes are reported."""


@dataclass
class Stage:
    """Subclass this as a dataclass, give it an `id`, and write `encode` and `decode`."""

    id: ClassVar[str]
    keeps_bounds: ClassVar[bool] = False
    """Whether decoded positions always lie within the bounds of the positions given."""
    reads_sh: ClassVar[bool] = True
    """Whether `encode` may look at `sh_rest` even when that is not its own attribute."""
    only: ClassVar[tuple[str, ...]] = ()
    """If not empty, the stage holds one attribute, which must be one of these."""

    attributes: tuple[str, ...] = field(default=(), kw_only=True)
    """The attributes that `decode` yields."""
    tables: dict[str, np.ndarray] = field(default_factory=dict, init=False, repr=False, compare=False)
    """What `fit` returned, as the file holds it. Set by `bind`."""
    sh_degree: int = field(default=0, init=False, repr=False, compare=False)
    """The scene's SH degree. Set by `bind`."""

    def fit(self, sample: Splats) -> Columns:
        """Arrays that all blocks share, such as a codebook, learnt from a sample of the scene."""
        return {}

    def prepare(self) -> None:
        """Called once `tables` is set: check them, and derive from them what every block needs."""

    def encode(self, block: Splats) -> Columns:
        """Named arrays of any numeric type and length."""
        raise NotImplementedError

    def decode(self, columns: dict[str, np.ndarray], count: int) -> Mapping[str, Any] | np.ndarray:
        """The attributes by name, or as one matrix laid out as `values` gives it."""
        raise NotImplementedError

    def section(self, column: str) -> str:
        """The heading under which the bytes of a column or table are reported."""
        return "+".join(SECTIONS[name] for name in self.attributes)

    def require(self, condition: bool, rule: str) -> None:
        """Refuse a setting, in `__post_init__`."""
        if not condition:
            raise OptionError(f"stage {self.id!r}: {rule}")

    def check_attributes(self) -> None:
        fits = not self.only or (len(self.attributes) == 1 and self.attributes[0] in self.only)
        self.require(fits, f"it holds {' or '.join(self.only)}, not {'+'.join(self.attributes)}")

    @property
    def row_wise(self) -> bool:
        """Whether every column has one row a splat, which depends on that splat alone.

        If the stage for SH says so and no stage `reads_sh`, a writer sorts its codes, not the coefficients.
        """
        return False

    @property
    def hints(self) -> tuple[str, ...]:
        """Extra columns, such as an importance, that `fit` and `encode` read. The file does not keep them."""
        return ()

    def place_of(self, attribute: str) -> slice:
        """Where an attribute lies among the columns of `values`."""
        widths = [math.prod(attribute_shapes(1, self.sh_degree)[name]) for name in self.attributes]
        number = self.attributes.index(attribute)
        return slice(sum(widths[:number]), sum(widths[: number + 1]))

    def values(self, block: Splats) -> np.ndarray:
        """This stage's attributes side by side, as a float32 matrix of shape (n, `width`)."""
        arrays = [getattr(block, name) for name in self.attributes]
        flat = [array.reshape(len(block), math.prod(array.shape[1:])) for array in arrays]
        return flat[0] if len(flat) == 1 else np.concatenate(flat, axis=1)

    @property
    def width(self) -> int:
        """How many numbers of each splat this stage holds."""
        return self.place_of(self.attributes[-1]).stop

    @property
    def settings(self) -> dict[str, Any]:
        """The keyword arguments that, with `attributes`, rebuild this stage."""
        chosen = {f.name: getattr(self, f.name) for f in fields(self) if f.init and f.name != "attributes"}
        try:
            return json.loads(json.dumps(chosen, allow_nan=False))
        except (TypeError, ValueError) as error:
            raise OptionError(f"the settings of stage {self.id!r} do not survive JSON: {error}") from error

    def to_json(self) -> dict[str, Any]:
        return {"id": self.id, "attributes": list(self.attributes), "settings": self.settings}

    def fit_to(self, sample: Splats) -> Columns:
        """`fit`, called on a copy that knows the sample's SH degree."""
        unbound = copy.copy(self)
        unbound.sh_degree = sample.sh_degree
        return unbound.fit(sample)

    def bind(self, tables: Columns, sh_degree: int) -> Self:
        """A copy that is ready to encode and decode the blocks of one file."""
        self.check_attributes()
        bound = copy.copy(self)
        bound.tables, bound.sh_degree = {name: as_array(v) for name, v in tables.items()}, sh_degree
        bound.prepare()
        return bound

    def arrays(self, columns: dict[str, np.ndarray], count: int) -> dict[str, Any]:
        """What `decode` gives, by attribute and in the scene's shapes."""
        decoded = self.decode(columns, count)
        shapes = attribute_shapes(count, self.sh_degree)
        if not isinstance(decoded, Mapping):
            matrix = np.reshape(decoded, (count, self.width))
            decoded = {name: matrix[:, self.place_of(name)] for name in self.attributes}
        return {
            name: np.reshape(decoded[name], shapes[name]) if name in shapes else decoded[name]
            for name in self.attributes
        }
