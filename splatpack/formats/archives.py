"""A scene inside gzip, zstd or ZIP, seen as the file that it was before it was packed."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Callable, Iterator
from typing import IO, TYPE_CHECKING, Any

from splatpack.formats.bombs import check_unpacked
from splatpack.formats.documents import archive_errors, indexed_files, open_archive
from splatpack.runtime import deflate
from splatpack.runtime.inputs import DerivedFile, InputFile, inner_path
from splatpack.runtime.locations import file_name

if TYPE_CHECKING:
    import zipfile

_PIECE = 1 << 20
_ZSTD_PIECE = 1 << 11
"""zstd can turn 4 bytes into 128 KiB, so this much input gives at most 64 MiB."""
_ZSTD_START = rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18"
"""A frame, or the skippable frame that pzstd puts first."""
_MOST_NAMED = 4


def without_packing(name: str) -> str:
    """A file name without the ending that gzip or zstd has added."""
    return re.sub(r"\.(gz|zstd?)$", "", name, flags=re.IGNORECASE)


def is_packed(file: InputFile) -> bool:
    """Whether a file starts as gzip, zstd or ZIP does."""
    return bool(re.match(rb"\x1f\x8b\x08|PK\x03\x04|" + _ZSTD_START, file.head(4)))


def packed_size(file: InputFile) -> int:
    """The size of the outermost file."""
    return packed_size(file.outer) if isinstance(file, DerivedFile) else file.size


def unpacked_stream(file: InputFile) -> InputFile | None:
    """What gzip or zstd holds. None for any other file, and for SPZ, whose reader inflates it as it goes."""
    if file.head(3) == b"\x1f\x8b\x08":
        start = next(_gzip_pieces(file, file.stream(), 5), b"")
        if b"NGSP".startswith(start[:4]) and start != b"NGSP\4":  # Version 4 has no gzip of its own.
            return None
        pieces: Callable[[InputFile, IO[bytes]], Iterator[bytes]] = _gzip_pieces
    elif re.match(_ZSTD_START, file.head(4)):
        pieces = _zstd_pieces
    else:
        return None

    def fill(copy: IO[bytes]) -> None:
        packed = file.stream()
        for piece in pieces(file, packed):
            check_unpacked(file.error, copy.tell() + len(piece), min(packed.tell(), packed_size(file)))
            copy.write(piece)

    return DerivedFile(file, file.name, fill)


def _gzip_pieces(file: InputFile, packed: IO[bytes], length: int = _PIECE) -> Iterator[bytes]:
    faults: tuple[Any, ...] = deflate.gzip.BadGzipFile, deflate.zlib.error
    try:
        with deflate.gzip.open(packed) as stream:
            yield from iter(lambda: stream.read(length), b"")
    except EOFError:
        raise file.error("cut short in its compressed data") from None
    except faults as error:
        raise file.error(f"has damaged compressed data ({error})") from None


def _zstd_pieces(file: InputFile, packed: IO[bytes]) -> Iterator[bytes]:
    """The library's stream reader would take a frame that is cut short for the end of the file."""
    import zstandard

    frame, left = None, b""
    try:
        while data := left or packed.read(_ZSTD_PIECE):
            frame = frame or zstandard.ZstdDecompressor().decompressobj()
            yield frame.decompress(data)
            frame, left = (None, frame.unused_data) if frame.eof else (frame, b"")
    except zstandard.ZstdError as error:
        raise file.error(f"has damaged compressed data ({error})") from None
    if frame:
        raise file.error("cut short in its compressed data")


class Archive:
    """The files of a ZIP archive by path, without what macOS adds to one."""

    def __init__(self, file: InputFile) -> None:
        self.file, self._zip = file, open_archive(file)
        paths = (
            (inner_path(member.filename), member)
            for member in self._zip.infolist()
            if not member.filename.endswith("/")
        )
        self.members: dict[str, zipfile.ZipInfo] = {
            path: member for path, member in paths if path and not re.search(r"(^|/)(\._|__MACOSX/)", path)
        }

    def only_scene(self, indexes: list[str], others: list[str]) -> str | None:
        """Of these paths, the one that is not a part of another. Refuses an archive with several."""
        scenes: list[str] = []
        parts: set[str] = set()
        paths = dict.fromkeys([*indexes, *others])
        for path in paths:
            if path not in parts and len(scenes) <= _MOST_NAMED:
                scenes.append(path)
                if path in indexes and len(paths) > 1:
                    with self.open(path, owns_outer=False) as index:
                        folder = posixpath.dirname(path)
                        parts |= {
                            posixpath.join(folder, name)
                            for name in (*indexed_files(index), "environment.sog")
                        }
        if len(scenes) > 1:
            names = ", ".join(map(repr, scenes[:_MOST_NAMED])) + ", ..." * (len(scenes) > _MOST_NAMED)
            raise self.file.error(f"holds several scenes ({names}); unpack it, and name one")
        return next(iter(scenes), None)

    def open(self, path: str, owns_outer: bool = True) -> InputFile:
        """With `owns_outer`, closing the member closes the archive's file."""
        total = sum(member.file_size for member in self.members.values())
        check_unpacked(self.file.error, total, packed_size(self.file))
        return _Member(self, path, owns_outer)

    def pieces(self, path: str) -> Iterator[bytes]:
        with archive_errors(self.file), self._zip.open(self.members[path]) as stream:
            yield from iter(lambda: stream.read(_PIECE), b"")


class _Member(DerivedFile):
    """It is unpacked, and its checksum checked, when it is first read."""

    def __init__(self, archive: Archive, path: str, owns_outer: bool) -> None:
        self._archive, self._folder = archive, posixpath.dirname(path)
        name, size = f"{file_name(archive.file.name)}/{path}", archive.members[path].file_size
        super().__init__(
            archive.file, name, lambda copy: copy.writelines(archive.pieces(path)), size, owns_outer
        )

    def has_sibling(self, relative: str) -> bool:
        return posixpath.join(self._folder, relative) in self._archive.members

    def _open_sibling(self, relative: str) -> InputFile:
        if not self.has_sibling(relative):
            raise self.error(f"names {relative!r}, which is not in the archive")
        return _Member(self._archive, posixpath.join(self._folder, relative), owns_outer=False)
