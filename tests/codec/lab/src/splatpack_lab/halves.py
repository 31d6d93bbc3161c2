"""A file format: "LAB1", then 14 half floats for each splat. It has no higher SH."""

import numpy as np

from splatpack.formats.base import FileSource, WriteReport
from splatpack.formats.losses import Losses
from splatpack.scene import Splats
from splatpack.source import PART_ROWS, Header

HEAD, ROW = 4, 28


class Halves(FileSource):
    def __init__(self, file):
        super().__init__(file)
        self.header = Header((file.size - HEAD) // ROW, sh_degree=0, format="lab")

    def parts(self):
        for start in range(0, self.header.count, PART_ROWS):
            yield lambda start=start: self.block(start, min(PART_ROWS, self.header.count - start))

    def block(self, start, count):
        rows = np.frombuffer(self.file.read(HEAD + start * ROW, count * ROW), "<f2").reshape(count, 14)
        positions, scales, rotations, opacities, colours = np.split(rows, [3, 6, 10, 11], axis=1)
        return Splats(positions, scales, rotations, opacities[:, 0], colours, np.empty((count, 3, 0)))


def open_source(file):
    return Halves(file)


def write(source, output):
    losses, count = Losses(source, ".lab", max_degree=0), 0
    output.file.write(b"LAB1")
    for block in source.map(losses.clean):
        output.file.write(np.column_stack(block.arrays[:5]).astype("<f2").tobytes())
        count += len(block)
    return WriteReport(count, {"other": HEAD + ROW * count}, losses.notes())
