"""JSON indexes and ZIP archives, with every value checked as it is taken: shared by SOG, glTF and NPZ."""

from __future__ import annotations

import json
import posixpath
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

import numpy as np

from splatpack.errors import FormatError, SplatpackError
from splatpack.runtime.inputs import InputFile, inner_path
from splatpack.runtime.outputs import Output

if TYPE_CHECKING:
    import zipfile

MAX_JSON_BYTES = 1 << 26

_FILE_KEYS = ("files", "filenames", "environment", "uri")
"""Under which SOG, streamed SOG, glTF and 3D Tiles name other files."""
_REQUIRED: Any = object()
_KINDS = {dict: "an object", list: "a list", str: "text", int: "a whole number", bool: "true or false"}


class Document:
    """A JSON object. A value that is missing or of the wrong kind raises `error`, naming its path."""

    def __init__(self, values: Any, error: Callable[[str], FormatError], path: str = "") -> None:
        if not isinstance(values, dict):
            raise error(f"{path.rstrip('.') or 'its JSON'} is not an object")
        self.values: dict[str, Any] = values
        self.error, self._path = error, path

    @classmethod
    def parse(cls, text: bytes, error: Callable[[str], FormatError]) -> Document:
        try:
            values = json.loads(text)
        except (ValueError, RecursionError) as failure:
            raise error(f"is not valid JSON ({failure})") from failure
        return cls(values, error)

    @classmethod
    def read(cls, file: InputFile, limit: int = MAX_JSON_BYTES) -> Document:
        if file.size > limit:
            raise file.error(f"is over {limit:,} bytes, the limit for its JSON")
        return cls.parse(file.read(0, file.size), file.error)

    def __contains__(self, key: str) -> bool:
        return self.values.get(key) is not None

    def fault(self, key: str, cause: str) -> FormatError:
        return self.error(f"{self._path[-120:]}{key} {cause}")

    def get(self, key: str, kind: type, default: Any = _REQUIRED) -> Any:
        value = self.values.get(key)
        if value is None:
            if default is _REQUIRED:
                raise self.fault(key, "is missing")
            return default
        if kind is int and isinstance(value, float) and value.is_integer():
            return int(value)
        if type(value) is not kind:
            raise self.fault(key, f"is not {_KINDS[kind]}")
        return value

    def integer(self, key: str, default: Any = _REQUIRED, low: int = 0, high: int = 2**53) -> int:
        value = self.get(key, int, default)
        if not low <= value <= high:
            raise self.fault(key, f"is {str(value)[:24]}, outside {low} to {high}")
        return value

    def items(self, key: str, kind: type, default: Any = _REQUIRED) -> list[Any]:
        """A list whose items are all of one kind."""
        values = self.get(key, list, default)
        if any(type(value) is not kind for value in values):
            raise self.fault(key, f"holds an item that is not {_KINDS[kind]}")
        return values

    def numbers(
        self, key: str, count: int | None, default: Any = _REQUIRED, limit: float = 3e38
    ) -> np.ndarray:
        """A list of `count` numbers within ±`limit`, in float64. A lone number counts as a list of one."""
        values = self.values.get(key)
        values = [values] if type(values) in (int, float) else self.get(key, list, default)
        plain = all(type(value) in (int, float) and abs(value) <= limit for value in values)
        if not plain or count not in (None, len(values)):
            raise self.fault(key, f"is not {count or 'a list of'} finite numbers within ±{limit:g}")
        return np.array(values, np.float64)

    def child(self, key: str, default: Any = _REQUIRED) -> Document:
        return Document(self.get(key, dict, default), self.error, f"{self._path[-120:]}{key}.")

    def children(self, key: str) -> list[Document]:
        """The objects in a list, which may be absent."""
        path = self._path[-120:] + key
        return [Document(item, self.error, f"{path}[{n}].") for n, item in enumerate(self.get(key, list, []))]


def indexed_files(index: InputFile) -> dict[str, int]:
    """The size of each file that a JSON index names, or an index below it does, by path from its folder.

    What is missing or damaged is passed over, since this serves to count and to clear away, not to read.
    """
    sizes: dict[str, int] = {}
    pending = list(_named_files(index))
    while pending:
        name = inner_path(pending.pop())
        if name is None or name in sizes:
            continue
        with suppress(FormatError), index.sibling(name) as file:
            sizes[name] = file.size
            if name.endswith(".json"):
                pending += [posixpath.join(posixpath.dirname(name), inner) for inner in _named_files(file)]
    return sizes


def _named_files(index: InputFile) -> Iterator[str]:
    try:
        pending: list[tuple[str, Any]] = list(Document.read(index).values.items())
    except FormatError:
        return
    while pending:
        key, value = pending.pop()
        if isinstance(value, dict):
            pending += value.items()
        elif isinstance(value, list):
            pending += [(key, item) for item in value if isinstance(item, dict | str)]
        elif isinstance(value, str) and key in _FILE_KEYS:
            yield value


def retire_indexed(output: Output, pattern: str) -> None:
    """Have an output remove the files of the one that it replaces.

    Those are the files that the earlier index names, and whose paths match `pattern`: the names that the
    writer gives. An index made by hand may name a user's own files too.
    """
    if earlier := output.earlier():
        with earlier:
            for name in indexed_files(earlier):
                if re.fullmatch(pattern, name):
                    output.retire(name)


@contextmanager
def archive_errors(file: InputFile) -> Iterator[None]:
    """Turn what `zipfile` and its decompressors raise for a damaged archive into the file's error."""
    import zipfile
    import zlib

    try:
        yield
    except SplatpackError:
        raise
    except (
        zipfile.BadZipFile,
        zlib.error,
        EOFError,
        OSError,
        RuntimeError,
        ValueError,
        OverflowError,
    ) as error:
        raise file.error(f"is a damaged or cut ZIP archive ({error or 'it ends early'})") from error


def open_archive(file: InputFile) -> zipfile.ZipFile:
    """Refuses methods other than stored and deflated, which `zipfile` would inflate without bound."""
    import zipfile

    with archive_errors(file):
        archive = zipfile.ZipFile(file.stream())
    for member in archive.infolist():
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise file.error(
                f"{member.filename!r} uses ZIP method {member.compress_type}, not store or deflate"
            )
        file.require(member.header_offset, member.compress_size)
    return archive


def new_member(name: str) -> zipfile.ZipInfo:
    """A stored entry with a fixed date and system, so that the same content gives the same archive."""
    import zipfile

    member = zipfile.ZipInfo(name)
    member.create_system, member.external_attr = 3, 0o100644 << 16
    return member
