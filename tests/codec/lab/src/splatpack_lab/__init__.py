"""A stage and a format from outside splatpack. pyproject.toml names both."""

from dataclasses import dataclass

import numpy as np

from splatpack.codec import Stage
from splatpack.formats.registry import Format

FORMAT = Format("lab", "splatpack_lab.halves", endings=(".lab",), signature=b"LAB1")


@dataclass
class Rounded(Stage):
    id = "lab.rounded"
    attributes: tuple[str, ...] = ("sh_dc",)  # With a default here, `splatpack bench` tries it unasked.
    levels: int = 10

    def encode(self, block):
        return {"codes": np.rint(self.values(block) * self.levels).astype(np.int16)}

    def decode(self, columns, count):
        return columns["codes"] / self.levels
