"""Text files: UTF-8, UTF-16 and UTF-32 are read alike. A legacy code page is named, never guessed."""

from __future__ import annotations

import io
import json
import re
from typing import IO

from splatpack.runtime.inputs import DerivedFile, InputFile


def text_encoding(head: bytes) -> str:
    """By the byte-order mark, or by where the first characters have their zero bytes."""
    return json.detect_encoding(head)


def text_stream(file: InputFile) -> IO[str]:
    """Bytes that are not UTF-8 pass as lone surrogates, for `checked_name` to refuse where they matter."""
    encoding = text_encoding(file.head(4))
    return io.TextIOWrapper(file.stream(), encoding, "surrogateescape" if "8" in encoding else "replace")


def as_utf8(file: InputFile) -> InputFile:
    """The file itself, or a UTF-8 copy that takes over closing it."""
    if "8" in text_encoding(file.head(4)):
        return file

    def fill(copy: IO[bytes]) -> None:
        with text_stream(file) as text:
            copy.writelines(piece.encode() for piece in iter(lambda: text.read(1 << 20), ""))

    return DerivedFile(file, file.name, fill)


def checked_name(file: InputFile, name: str) -> str:
    """Refuse a name with bytes that are not UTF-8: nothing in a file tells Windows-1252 from Shift JIS."""
    if re.search("[\udc80-\udcff]", name):
        shown = name.encode(errors="surrogateescape").decode("cp1252", "replace")[:80]
        raise file.error(
            f"has the name {shown!r} in Windows-1252 or another legacy encoding; save the file as UTF-8"
        )
    return name
