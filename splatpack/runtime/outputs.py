"""Outputs that appear whole or not at all."""

from __future__ import annotations

import os
import secrets
from pathlib import Path
from typing import IO

from splatpack.errors import OutputError
from splatpack.runtime.inputs import Location


class Output:
    """Use in `with`. Files are written under temporary names, and take their own on success."""

    def __init__(self, location: Location, force: bool = False) -> None:
        self.path = os.fspath(location) if isinstance(location, str | os.PathLike) else None
        """The path or URL; None for a file object."""
        self.name = self.path or str(getattr(location, "name", "<file object>"))
        self._force = force
        self._staged: list[tuple[IO[bytes], Path, Path]] = []
        self.file: IO[bytes] = (
            self._stage(Path(location)) if isinstance(location, str | os.PathLike) else location
        )
        """The main file: always seekable, readable and empty at first."""

    def sibling(self, relative: str) -> IO[bytes]:
        """A further file, such as an image of a loose SOG, relative to the main file's folder."""
        if self.path is None:
            raise OutputError(f"{self.name}: this format is several files; pass a path, not a file object")
        return self._stage(Path(self.path).parent / relative)

    def _stage(self, path: Path) -> IO[bytes]:
        if path.exists() and not self._force:
            raise OutputError(f"{path}: already exists; use --force to replace it")
        path.parent.mkdir(parents=True, exist_ok=True)
        temporary = path.with_name(f".splatpack-{secrets.token_hex(6)}.tmp")
        self._staged.append((temporary.open("x+b"), temporary, path))
        return self._staged[-1][0]

    def __enter__(self) -> Output:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        try:
            for file, _, _ in self._staged:
                file.close()
            for _, temporary, path in reversed(self._staged if error is None else []):
                os.replace(temporary, path)
        finally:
            for _, temporary, _ in self._staged:
                temporary.unlink(missing_ok=True)
