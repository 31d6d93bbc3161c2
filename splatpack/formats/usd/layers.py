"""Copies of a stage's layers in one scratch folder, since the USD library reads only local files."""

from __future__ import annotations

import shutil
from pathlib import Path
from typing import IO

from splatpack.formats.bombs import check_unpacked
from splatpack.formats.documents import archive_errors, open_archive
from splatpack.runtime.inputs import InputFile, inner_path

LAYER_ENDINGS = (".usd", ".usda", ".usdc")
MAX_LAYERS = 256
ROOT = "splatpack-root.usd"
"""The name of the copy of a file that is no package. Under `.usd`, USD tells text from binary by content."""


class LayerFolder:
    """Holds every layer of a `.usdz`; of any other file, the file and those beside it that are added."""

    def __init__(self, file: InputFile, folder: Path) -> None:
        self._file, self.folder, self._names = file, folder, set[str]()
        self._is_package = file.head(2) == b"PK"
        self.size = 0
        self.root = ROOT
        """The path of the root layer in the folder."""
        if not self._is_package:
            self._copy(file.stream(), self.root)
            return
        with archive_errors(file), open_archive(file) as archive:
            members = [m for m in archive.infolist() if m.filename.lower().endswith(LAYER_ENDINGS)]
            if not members:
                raise file.error("is a ZIP archive with no USD layer in it")
            check_unpacked(file.error, sum(member.file_size for member in members), file.size)
            self.root = self._checked(members[0].filename)
            for member in members:
                with archive.open(member) as stream:
                    self._copy(stream, self._checked(member.filename))

    def add(self, name: str) -> None:
        """Fetch a layer that another refers to, by its path from the root layer's folder."""
        if self._is_package or self._checked(name) in self._names:
            raise self._file.error(f"refers to the layer {name!r}, which it does not hold")
        with self._file.sibling(name) as layer:
            self._copy(layer.stream(), self._checked(name))

    def _checked(self, name: str) -> str:
        if (path := inner_path(name)) is None:
            raise self._file.error(f"names the layer {name!r}, which lies outside its folder")
        if not path.lower().endswith(LAYER_ENDINGS):
            raise self._file.error(f"refers to {name!r}, which is no plain USD layer; flatten it with usdcat")
        return path

    def _copy(self, stream: IO[bytes], name: str) -> None:
        self._names.add(name)
        if len(self._names) > MAX_LAYERS:
            raise self._file.error(f"has more than {MAX_LAYERS} layers; flatten it with usdcat")
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        with open(self.folder / name, "wb") as copy:
            shutil.copyfileobj(stream, copy, 1 << 20)
            self.size += copy.tell()
