"""Outputs that appear whole or not at all, and replace a file only once they are on the disk."""

from __future__ import annotations

import contextlib
import errno
import io
import os
import re
import shutil
import stat
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from splatpack.errors import FormatError, OutputError, SplatpackError
from splatpack.runtime import locations
from splatpack.runtime.inputs import InputFile, inner_path
from splatpack.runtime.locations import Location, identity, is_url, remote_errors
from splatpack.runtime.remote import location_exists
from splatpack.runtime.scratch import scratch_beside, scratch_file, scratch_folder, short_name, try_lock


def check_output(location: Location, force: bool, inputs: Iterable[str] = ()) -> None:
    """Refuse an output that is one of the inputs, is a folder, or exists and may not be replaced."""
    _check(location, force, set(map(identity, inputs)))


def _check(location: Location, force: bool, inputs: Collection[object]) -> None:
    path, name = locations.location_path(location), locations.location_name(location)
    if path is None and (isinstance(location, io.TextIOBase) or not _is_writable(location)):
        raise OutputError(f"{name}: is not a path, a URL or a writable binary file")
    if path and locations.is_web(path):
        raise OutputError(f"{path}: a web address can be read, but not written")
    with remote_errors(name, OutputError, "written"):
        if path is None:
            on_disk = isinstance(getattr(location, "raw", location), io.FileIO)
            place: object = on_disk and locations.file_identity(os.fstat(location.fileno()))  # type: ignore[union-attr]
        else:
            place = identity(path)
        if place in inputs:
            raise OutputError(f"{name}: is also the input; choose another name for the output")
        if path is None:
            return
        if is_url(path):
            _check_bucket(path)
        real = path if is_url(path) or _is_stream(path) else os.path.realpath(path)
        if not path or path.endswith(("/", os.sep)) or locations.is_folder(real):
            raise OutputError(f"{path or '.'}: is a folder; name the output file")
        if not force and not _is_stream(path) and any(map(location_exists, {path, real})):
            raise OutputError(f"{path}: already exists; use --force to replace it")


def _check_bucket(url: str) -> None:
    """The paths of an object store start with a bucket. A mistyped one must fail before the work."""
    system, path = locations.file_system(url)
    if "::" in url or path.startswith("/"):
        return
    bucket = path.partition("/")[0]
    try:
        with contextlib.suppress(PermissionError):  # A key may be allowed no more than its own folder.
            system.info(bucket)
    except FileNotFoundError:
        raise OutputError(f"{url}: there is no bucket named {bucket!r}") from None


def _is_writable(file: Any) -> bool:
    is_open = hasattr(file, "write") and not getattr(file, "closed", False)
    return is_open and (not hasattr(file, "writable") or file.writable())


def _is_stream(path: str) -> bool:
    """A device or a pipe is written to, never replaced."""
    return os.path.exists(path) and stat.S_IFMT(os.stat(path).st_mode) not in (stat.S_IFREG, stat.S_IFDIR)


@dataclass
class _Part:
    """A further file of an output, while it waits in the staging folder."""

    file: IO[bytes]
    temporary: Path


class Output:
    """Use in `with`. Files are written under temporary names, and take their own on success.

    An output of several files has a main file, its index. That is taken away first and put in place last,
    so that even after a kill no index names a mix of old and new files.
    """

    def __init__(self, location: Location, force: bool = False, inputs: Iterable[str] = ()) -> None:
        """`inputs` are paths that must not be replaced, even with `force`."""
        self.path = locations.location_path(location)
        """The path or URL; None for a file object."""
        self.name = locations.location_name(location)
        self._location, self._force, self._inputs = location, force, set(map(identity, inputs))
        self._parts: dict[str, _Part] = {}
        self._retired: set[str] = set()
        self._new_folders: list[Path] = []
        self._context = contextlib.ExitStack()
        self._temporary: Path | None = None
        """Beside a local target, to be renamed. Any other target is copied from a nameless scratch file."""
        self._staging: Path | None = None
        """The folder of the further files."""
        _check(location, force, self._inputs)
        try:
            self._kept = self._context.enter_context(self._create())
        except OSError as error:
            self._discard()
            raise _output_error(self.name, error) from error
        self.file: IO[bytes] = os.fdopen(os.dup(self._kept.fileno()), "r+b")
        """The main file: always a real file with a descriptor, seekable, readable and empty at first."""

    def _create(self) -> IO[bytes]:
        """Temporary names are always the same, so that a later run clears away what a killed one left."""
        if self.path is None or is_url(self.path) or _is_stream(self.path):
            return scratch_file()
        self._target = Path(os.path.realpath(self.path))
        self._make_folder(self._target.parent)
        temporary = self._target.with_name(f".{short_name(self._target.name)}.partial")
        if temporary.is_file():
            with temporary.open("rb") as leftover:
                if not try_lock(leftover):
                    raise OutputError(f"{self.name}: is being written by another process")
        temporary.unlink(missing_ok=True)
        file = temporary.open("x+b")
        try_lock(file)
        self._temporary, self._staging = temporary, temporary.with_suffix(".parts")
        shutil.rmtree(self._staging, ignore_errors=True)
        return file

    def _make_folder(self, folder: Path) -> None:
        self._new_folders += reversed([each for each in (folder, *folder.parents) if not each.exists()])
        folder.mkdir(parents=True, exist_ok=True)

    def sibling(self, relative: str) -> IO[bytes]:
        """A further file, such as an image of a loose SOG, at any depth below the main file's folder.

        It may be closed once it is written, as it should be when there are thousands.
        """
        if self.path is None:
            raise OutputError(f"{self.name}: this format is several files; pass a path, not a file object")
        target = locations.beside(self.path, relative)
        if re.search("[\ud800-\udfff]", relative):
            raise OutputError(f"{target}: an index cannot hold this name, which is not valid text")
        _check(target, self._force, self._inputs)
        if target in self._parts:
            raise OutputError(f"{target}: would be written twice")
        self._staging = self._staging or Path(scratch_folder(), f".splatpack-{os.urandom(8).hex()}")
        try:
            self._staging.mkdir(exist_ok=True)
            temporary = self._staging / os.urandom(8).hex()
            self._parts[target] = _Part(temporary.open("x+b"), temporary)
        except OSError as error:
            raise _output_error(target, error) from error
        return self._parts[target].file

    def earlier(self) -> InputFile | None:
        """The main file that this output will replace, if there is one. The caller closes it."""
        if self.path is not None and self._force and not _is_stream(self.path):
            with contextlib.suppress(FormatError):
                return InputFile(self.path if is_url(self.path) else _in_real_folder(self.path))
        return None

    def retire(self, relative: str) -> None:
        """On success, remove a file of the earlier output, unless it is an input or was written again."""
        if self.path is not None and self._force and (clean := inner_path(relative)):
            self._retired.add(locations.beside(self.path, clean))

    def __enter__(self) -> Output:
        self._context.enter_context(scratch_beside(self._temporary))
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        try:
            if error is None:
                self._commit()
        except OSError as failure:
            raise _output_error(self.name, failure) from failure
        finally:
            with contextlib.suppress(OSError):  # Closing flushes, which fails again on a full disk.
                self.file.close()
            self._discard()
        if isinstance(error, OSError) and not isinstance(error, SplatpackError):
            raise _output_error(self.name, error) from error

    def _commit(self) -> None:
        for file in (self.file, *(part.file for part in self._parts.values())):
            file.close()
        self._kept.seek(0)
        if self._temporary:
            self._rename_all(self._temporary)
        elif self.path is None:
            shutil.copyfileobj(self._kept, self._location, 1 << 22)  # type: ignore[arg-type]
        elif is_url(self.path):
            with remote_errors(self.name, OutputError, "written"):
                self._upload(self.path)
        elif self._parts:
            raise OutputError(f"{self.name}: this format is several files; pass a path, not a device or pipe")
        else:
            with open(self.path, "wb") as stream:
                shutil.copyfileobj(self._kept, stream, 1 << 22)

    def _stale(self) -> list[str]:
        names = self._retired - self._parts.keys()
        kept = self._inputs | {identity(name) for name in (self.name, *self._parts) if names}
        return [name for name in sorted(names) if identity(name) not in kept]

    def _rename_all(self, temporary: Path) -> None:
        """A failure midway puts the earlier files back."""
        assert self._staging
        if os.name == "nt":  # Windows cannot rename an open file; elsewhere the lock lasts to the end.
            self._kept.close()
        home = Path(os.path.realpath(os.path.dirname(self.name)))
        moves = {Path(_in_real_folder(target)): part.temporary for target, part in self._parts.items()}
        moves[self._target] = temporary
        stale = [Path(_in_real_folder(name)) for name in self._stale()]
        stale = [path for path in stale if path.is_file() and path.is_relative_to(home)]
        replaced = [target for target in reversed(moves) if self._force and target.is_file()]
        # Flushing can treble a conversion's time, so it is kept for when an earlier file is at stake.
        durable = bool(replaced or stale)
        for source in moves.values() if durable else ():
            _flush_file(source)
        for target in replaced:
            shutil.copymode(target, moves[target])
        with contextlib.ExitStack() as undo:
            if len(moves) > 1 or stale:
                self._staging.mkdir(exist_ok=True)
                for number, path in enumerate(replaced + stale):
                    aside = shutil.move(path, self._staging / f"{number}.old")
                    undo.callback(shutil.move, aside, path)
            for target, source in moves.items():
                self._make_folder(target.parent)
                is_new = not os.path.lexists(target)
                _place(source, target, self._force)
                if is_new:
                    undo.callback(target.unlink)
            undo.pop_all()
        for folder in {path.parent for path in (*moves, *self._new_folders) if durable}:
            _flush_folder(folder)
        emptied = {folder for path in stale for folder in path.parents if folder.is_relative_to(home)}
        self._new_folders = sorted(emptied - {home})

    def _upload(self, url: str) -> None:
        """In one transaction, so that a store which has them shows no file before all have arrived."""
        system, main = locations.file_system(url)

        def send(file: IO[bytes], path: str) -> None:
            if path.startswith("/"):  # On an object store this would create the bucket.
                system.makedirs(path.rpartition("/")[0] or "/", exist_ok=True)
            with system.open(path, "wb") as remote:
                shutil.copyfileobj(file, remote, 1 << 22)

        with system.transaction:
            for target, part in self._parts.items():
                with part.temporary.open("rb") as file:
                    send(file, locations.file_system(target)[1])
            send(self._kept, main)
        for name in filter(location_exists, self._stale()):
            system.rm_file(locations.file_system(name)[1])

    def _discard(self) -> None:
        for part in self._parts.values():
            with contextlib.suppress(OSError):
                part.file.close()
        if self._staging:
            shutil.rmtree(self._staging, ignore_errors=True)
        if self._temporary:
            if os.name == "nt":
                self._context.close()
            self._temporary.unlink(missing_ok=True)
        self._context.close()
        for folder in reversed(self._new_folders):
            with contextlib.suppress(OSError):  # Only empty folders go.
                folder.rmdir()


def _in_real_folder(path: str) -> str:
    """Follows links to the folder, but not a link that is the file, which may lead into a shared cache."""
    return os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))


def _place(temporary: Path, target: Path, force: bool) -> None:
    """Give a file its name. Without `force`, not if another process has taken that since the work began."""
    if not force:
        with contextlib.suppress(OSError):  # The name is taken, or this file system has no hard links.
            os.link(temporary, target)
            return
        check_output(target, force=False)
    try:
        temporary.replace(target)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        shutil.move(temporary, target)  # A folder of the output is a link to another disk.


def flush(path: str) -> None:
    """Wait until a finished output of any size is on the disk."""
    if not is_url(path):
        _flush_file(Path(path))
        _flush_folder(Path(path).parent)


def _flush_file(path: Path) -> None:
    with path.open("r+b" if os.name == "nt" else "rb") as file:
        os.fsync(file.fileno())


def _flush_folder(folder: Path) -> None:
    """Make new names outlast a power cut. Windows, and some network file systems, offer no way."""
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _output_error(name: str, error: OSError) -> SplatpackError:
    if isinstance(error, SplatpackError):
        return OutputError(str(error))
    failure = OutputError(f"{name}: cannot be written: {error.strerror or error}")
    for note in getattr(error, "__notes__", ()):
        failure.add_note(note)
    return failure
