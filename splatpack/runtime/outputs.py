"""Outputs that appear whole or not at all."""

from __future__ import annotations

import contextlib
import io
import os
import shutil
import stat
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from splatpack.errors import OutputError, SplatpackError
from splatpack.runtime import locations
from splatpack.runtime.locations import Location
from splatpack.runtime.scratch import scratch_beside, scratch_file, short_name, try_lock


def check_output(location: Location, force: bool, inputs: Iterable[str] = ()) -> None:
    """Refuse an output that is one of the inputs, is a folder, or exists and may not be replaced."""
    path = locations.location_path(location)
    if path is None:
        if isinstance(location, io.TextIOBase) or not _is_writable(location):
            raise OutputError(
                f"{locations.location_name(location)}: is not a path, a URL or a writable binary file"
            )
        return
    if locations.is_web(path):
        raise OutputError(f"{path}: a web address can be read, but not written")
    if any(locations.same_file(path, other) for other in inputs):
        raise OutputError(f"{path}: is also the input; choose another name for the output")
    if not path or path.endswith("/") or locations.is_folder(path):
        raise OutputError(f"{path or '.'}: is a folder; name the output file")
    if not force and locations.location_exists(path) and not _is_stream(path):
        raise OutputError(f"{path}: already exists; use --force to replace it")


def _is_writable(file: Any) -> bool:
    is_open = hasattr(file, "write") and not getattr(file, "closed", False)
    return is_open and (not hasattr(file, "writable") or file.writable())


def _is_stream(path: str) -> bool:
    """A device or a pipe is written to, never replaced."""
    return os.path.exists(path) and not stat.S_ISREG(os.stat(path).st_mode)


@dataclass
class _Staged:
    file: IO[bytes]
    target: Location
    temporary: Path | None = None
    """Beside a local target, to be renamed."""
    copy: IO[bytes] | None = None
    """For any other target: a second handle on a nameless scratch file, to be copied there."""


class Output:
    """Use in `with`. Files are written under temporary names, and take their own on success."""

    def __init__(self, location: Location, force: bool = False, inputs: Iterable[str] = ()) -> None:
        """`inputs` are paths that must not be replaced, even with `force`."""
        self.path = locations.location_path(location)
        """The path or URL; None for a file object."""
        self.name = locations.location_name(location)
        self._force, self._inputs = force, list(inputs)
        self._staged: list[_Staged] = []
        self._new_folders: list[Path] = []
        self._context = contextlib.ExitStack()
        self.file: IO[bytes] = self._stage(location if self.path is None else self.path)
        """The main file: always a real file with a descriptor, seekable, readable and empty at first."""

    def sibling(self, relative: str) -> IO[bytes]:
        """A further file, such as an image of a loose SOG, relative to the main file's folder.

        It may be closed once it is written, as it should be when there are thousands.
        """
        if self.path is None:
            raise OutputError(f"{self.name}: this format is several files; pass a path, not a file object")
        return self._stage(locations.beside(self.path, relative))

    def _stage(self, target: Location) -> IO[bytes]:
        check_output(target, self._force, self._inputs)
        try:
            if isinstance(target, str) and not locations.is_url(target) and not _is_stream(target):
                path = Path(os.path.realpath(target))
                self._new_folders += reversed([folder for folder in path.parents if not folder.exists()])
                path.parent.mkdir(parents=True, exist_ok=True)
                temporary = path.with_name(f".{short_name(path.name)}.partial")
                staged = _Staged(self._create(temporary), str(path), temporary)
            else:
                kept = self._context.enter_context(scratch_file())
                staged = _Staged(os.fdopen(os.dup(kept.fileno()), "r+b"), target, copy=kept)
        except OSError as error:
            if not self._staged:
                self._discard()
            raise _output_error(locations.location_name(target), error) from error
        self._staged.append(staged)
        return staged.file

    def _create(self, temporary: Path) -> IO[bytes]:
        """The name is always the same, so that a later run clears away what a killed one left."""
        if temporary.is_file():
            with temporary.open("rb") as leftover:
                if not try_lock(leftover):
                    raise OutputError(f"{self.name}: is being written by another process")
        temporary.unlink(missing_ok=True)
        file = temporary.open("x+b")
        if not self._staged and os.name == "posix":
            try_lock(self._context.enter_context(os.fdopen(os.dup(file.fileno()), "rb")))
        return file

    def __enter__(self) -> Output:
        self._context.enter_context(scratch_beside(self._staged[0].temporary))
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        try:
            if error is None:
                self._commit()
        except OSError as failure:
            raise _output_error(self.name, failure) from failure
        finally:
            self._discard()
        if isinstance(error, OSError) and not isinstance(error, SplatpackError):
            raise _output_error(self.name, error) from error

    def _commit(self) -> None:
        """Siblings first and the main file last; a failure midway puts the earlier files back."""
        for staged in self._staged:
            staged.file.close()
        replaced = []
        with contextlib.ExitStack() as undo:
            for staged in reversed(self._staged):
                if staged.copy is not None:
                    _deliver(staged.copy, staged.target)
                if staged.temporary is None:
                    continue
                target = Path(str(staged.target))
                if self._force and target.exists():
                    shutil.copymode(target, staged.temporary)
                    if len(self._staged) > 1:
                        replaced.append(target.replace(staged.temporary.with_suffix(".old")))
                        undo.callback(replaced[-1].replace, target)
                    staged.temporary.replace(target)
                else:
                    _place_new(staged.temporary, target)
                    undo.callback(target.unlink)
            undo.pop_all()
        self._new_folders.clear()
        for old in replaced:
            old.unlink()

    def _discard(self) -> None:
        for staged in self._staged:
            with contextlib.suppress(OSError):  # Closing flushes, which fails again on a full disk.
                staged.file.close()
            if staged.temporary:
                staged.temporary.unlink(missing_ok=True)
        self._context.close()
        for folder in reversed(self._new_folders):
            with contextlib.suppress(OSError):
                folder.rmdir()


def _place_new(temporary: Path, target: Path) -> None:
    """Give a file a name, unless another process has taken it since the work began."""
    try:
        os.link(temporary, target)
    except OSError:  # The name is taken, or this file system has no hard links.
        check_output(target, force=False)
        temporary.replace(target)


def _deliver(file: IO[bytes], target: Location) -> None:
    file.seek(0)
    if not isinstance(target, str):
        shutil.copyfileobj(file, target, 1 << 22)  # type: ignore[arg-type]
    elif locations.is_url(target):
        system, path = locations.file_system(target)
        system.makedirs(path.rpartition("/")[0], exist_ok=True)
        with system.transaction, system.open(path, "wb") as remote:
            shutil.copyfileobj(file, remote, 1 << 22)
    else:
        with open(target, "wb") as stream:
            shutil.copyfileobj(file, stream, 1 << 22)


def _output_error(name: str, error: OSError) -> SplatpackError:
    if isinstance(error, SplatpackError):
        return OutputError(str(error))
    failure = OutputError(f"{name}: cannot be written: {error.strerror or error}")
    for note in getattr(error, "__notes__", ()):
        failure.add_note(note)
    return failure
