"""Each finished row, saved under a key of all that it depends on, so that a sweep can resume."""

from __future__ import annotations

import dataclasses
import json
from pathlib import Path

from splatpack.bench.output.report import Row
from splatpack.runtime.outputs import Output


class Journal:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def row(self, key: str) -> Row | None:
        try:
            return Row(**json.loads((self.folder / f"{key}.json").read_bytes()))
        except (OSError, ValueError, TypeError):
            return None

    def picture(self, key: str) -> bytes | None:
        path = self.folder / f"{key}.webp"
        return path.read_bytes() if path.exists() else None

    def save_row(self, row: Row) -> None:
        save(self.folder / f"{row.key}.json", json.dumps(dataclasses.asdict(row)).encode())

    def save_picture(self, key: str, webp: bytes) -> None:
        save(self.folder / f"{key}.webp", webp)

    def clear(self) -> None:
        for path in [*self.folder.glob("*.json"), *self.folder.glob("*.webp")]:
            path.unlink()


def save(path: Path, data: bytes) -> None:
    with Output(path, force=True) as output:
        output.file.write(data)
