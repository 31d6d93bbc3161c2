"""Tell what a file is from its first bytes, without importing any format's module.

Each `Format` in the registry says how it is recognised, by asking a `Probe`.
"""

from __future__ import annotations

import re
from functools import cached_property

from splatpack.formats.documents import archive_errors
from splatpack.runtime.inputs import InputFile
from splatpack.runtime.locations import file_name
from splatpack.runtime.text import text_encoding

_HEAD = 4096
_LONG_HEAD = 1 << 18
"""Room for a PLY header full of comments, or for the JSON keys that come after a long array."""

_FOREIGN_BYTES = {
    b"\x89PNG\r\n": "a PNG image",
    b"%PDF-": "a PDF document",
    b"LASF": "a LAS point cloud",
    b"BZh91AY": "a bzip2 archive; unpack it first",
    b"\xfd7zXZ\x00": "an xz archive; unpack it first",
    b"7z\xbc\xaf\x27\x1c": "a 7-Zip archive; unpack it first",
    b"Rar!\x1a\x07": "a RAR archive; unpack it first",
    b"RAD0": "a Spark .rad file, which splatpack does not read",
    b"\x80\x02\x8a\x0al\xfc\x9cF": "a checkpoint in PyTorch's format from before 1.6; export a PLY",
    b"\x93NUMPY": "one NumPy array; a scene is an .npz with an array for each attribute",
}
_FOREIGN_TEXT = {
    r"version https://git-lfs": "a Git LFS pointer, not the scene itself; run `git lfs pull`",
    r"(\.\./)*(\.git)?/annex/objects/": "a git-annex pointer, not the scene itself; run `git annex get`",
    r"<(!doctype html|html|head|body|!--)": "an HTML page, not a scene; the download probably failed",
    r"<\?xml": "an XML document, not a scene; the download probably failed",
    r'\[\s*\{[^}]*"(img_name|fx)"': "a list of cameras, not a scene",
}

LCC = "an XGRIDS LCC scene, which splatpack does not read; `splat-transform SCENE.lcc scene.ply` converts it"
LCC_ENDINGS = (".lcc", ".lcc2")
SOG_XT = "SOG-XT, which is not SOG; the decoder published with KISS-GS converts it to a PLY"
_FOREIGN_JSON = {
    r'"format"\s*:\s*"(?i:sog-xt)"': SOG_XT,
    r'"(totalLevels?|lod_3dgs_info)"\s*:': LCC,
}


class Probe:
    """The start of a file, seen in the ways that tell formats apart. Each is worked out when first asked."""

    def __init__(self, file: InputFile) -> None:
        self.file, self.head = file, file.head(_HEAD)

    @cached_property
    def text(self) -> str:
        """The head as text; empty if it is binary."""
        return _as_text(self.head)

    @cached_property
    def ply_header(self) -> bytes:
        """The header of a PLY; empty for any other file."""
        if not re.match(rb"(\xef\xbb\xbf)?ply\s", self.head, re.IGNORECASE):
            return b""
        head = self.head if b"end_header" in self.head else self.file.head(_LONG_HEAD)
        return head.partition(b"\nend_header")[0]

    @cached_property
    def zip_names(self) -> list[str]:
        """The names of a ZIP archive's files, without their folders; empty for any other file."""
        if not self.head.startswith(b"PK\x03\x04"):
            return []
        import zipfile

        with archive_errors(self.file), zipfile.ZipFile(self.file.stream()) as archive:
            return [name.rpartition("/")[2] for name in archive.namelist()]

    @cached_property
    def _json(self) -> str:
        return _as_text(self.file.head(_LONG_HEAD)) if self.text.startswith("{") else ""

    def has_ply_property(self, name: str) -> bool:
        return bool(re.search(rb"\nproperty\s+\w+\s+%b\s" % name.encode(), self.ply_header))

    def in_json(self, pattern: str) -> bool:
        """Whether the file is a JSON object with this regular expression near its start."""
        return bool(re.search(pattern, self._json))

    def in_first_line(self, pattern: str) -> bool:
        """Whether the file is text, but not JSON, with this regular expression in its first line."""
        return not self._json and bool(re.match(f".*{pattern}", self.text, re.IGNORECASE))


def describe_lookalike(probe: Probe) -> str | None:
    """What a scene of a format that we do not read is, where its JSON could pass for that of one we do."""
    return next((f"is {kind}" for keys, kind in _FOREIGN_JSON.items() if probe.in_json(keys)), None)


def describe_unknown(probe: Probe) -> str | None:
    """What a file that is not a scene is instead, where that can be told."""
    head = probe.head
    if head.startswith(b"PK\x03\x04"):
        return "is a ZIP archive with no scene in it"
    if head[257:262] == b"ustar":
        return "is a tar archive; unpack it first"
    if file_name(probe.file.name).lower().endswith(LCC_ENDINGS) and probe.text.startswith("{"):
        return f"is {LCC}"
    for signature, kind in _FOREIGN_BYTES.items():
        if head.startswith(signature):
            return f"is {kind}"
    if head.startswith(b"\xff\xd8\xff") and head[6:10] in (b"JFIF", b"Exif"):
        return "is a JPEG image"
    if head.startswith(b"RIFF") and head[8:12] == b"WEBP":
        return "is a WebP image; for a loose SOG, give its meta.json"
    text = probe.text
    kinds = (kind for pattern, kind in _FOREIGN_TEXT.items() if re.match(pattern, text, re.IGNORECASE))
    return next((f"is {kind}" for kind in kinds), None)


def _as_text(head: bytes) -> str:
    """The bytes as text without leading white space; empty if they are binary."""
    text = head.decode(text_encoding(head), "replace").lstrip()
    return "" if re.search(r"[\x00-\x08\x0e-\x19]", text) else text
