"""Tell what a file is from its first bytes, without importing any format's module."""

from __future__ import annotations

import json
import re

from splatpack.runtime.inputs import InputFile

_HEAD = 4096
_LONG_HEAD = 1 << 18
"""Room for a PLY header full of comments, or for the JSON keys that come after a long array."""

_SIGNATURES = {b"\x89SPK": "spk", b"NGSP": "spz", b"\x1f\x8b\x08": "spz", b"glTF": "gltf"}
_JSON_KEYS = {
    "streamed_sog": r'"lodLevels"\s*:',
    "gltf": r'"(KHR_gaussian_splatting|accessors|bufferViews|meshes)"',
    "sog": r'"(means|quats|sh0)"\s*:',
}
_FOREIGN_BYTES = {
    b"\x89PNG\r\n": "a PNG image",
    b"%PDF-": "a PDF document",
    b"LASF": "a LAS point cloud",
    b"\x28\xb5\x2f\xfd": "a zstd archive; unpack it first",
    b"\xfd7zXZ\x00": "an xz archive; unpack it first",
    b"7z\xbc\xaf\x27\x1c": "a 7-Zip archive; unpack it first",
    b"Rar!\x1a\x07": "a RAR archive; unpack it first",
    b"RAD0": "a Spark .rad file, which splatpack does not read",
    b"PXR-USDC": "a USD file, which splatpack does not read",
    b"\x93NUMPY": "one NumPy array; a scene is an .npz with an array for each attribute",
}
_FOREIGN_TEXT = {
    r"version https://git-lfs": "a Git LFS pointer, not the scene itself; run `git lfs pull`",
    r"(\.\./)*(\.git)?/annex/objects/": "a git-annex pointer, not the scene itself; run `git annex get`",
    r"<(!doctype html|html|head|body|!--)": "an HTML page, not a scene; the download probably failed",
    r"<\?xml": "an XML document, not a scene; the download probably failed",
    r'\[\s*\{[^}]*"(img_name|fx)"': "a list of cameras, not a scene",
}


def recognise_content(file: InputFile) -> str | None:
    """The name of the built-in format that the file's content shows, if any."""
    head = file.head(_HEAD)
    for signature, name in _SIGNATURES.items():
        if head.startswith(signature):
            return name
    if re.match(rb"(\xef\xbb\xbf)?ply\s", head, re.IGNORECASE):
        header = (head if b"end_header" in head else file.head(_LONG_HEAD)).partition(b"\nend_header")[0]
        return "compressed_ply" if re.search(rb"\nproperty\s+\w+\s+packed_position\s", header) else "ply"
    if head.startswith(b"PK\x03\x04"):
        return _recognise_archive(file)
    if len(head) == _HEAD and head.startswith(b"\0\1\0\0") and not any(head[64:]):
        return "ksplat"
    text = _as_text(head)
    if text.startswith("{"):
        text = _as_text(file.head(_LONG_HEAD))
        return next((name for name, keys in _JSON_KEYS.items() if re.search(keys, text)), None)
    return "csv" if re.match(r".*(f_dc_0|scale_0|rot_0)\W*[,;\t]", text, re.IGNORECASE) else None


def describe_unknown(file: InputFile) -> str | None:
    """What a file that is not a scene is instead, where that can be told."""
    head = file.head(_HEAD)
    for signature, kind in _FOREIGN_BYTES.items():
        if head.startswith(signature):
            return f"is {kind}"
    if head.startswith(b"\xff\xd8\xff") and head[6:10] in (b"JFIF", b"Exif"):
        return "is a JPEG image"
    if head.startswith(b"RIFF") and head[8:12] == b"WEBP":
        return "is a WebP image; for a loose SOG, give its meta.json"
    text = _as_text(head)
    kinds = (kind for pattern, kind in _FOREIGN_TEXT.items() if re.match(pattern, text, re.IGNORECASE))
    return next((f"is {kind}" for kind in kinds), None)


def _as_text(head: bytes) -> str:
    """The bytes as text without leading white space; empty if they are binary."""
    text = head.decode(json.detect_encoding(head), "replace").lstrip()
    return "" if re.search(r"[\x00-\x08\x0e-\x19]", text) else text


def _recognise_archive(file: InputFile) -> str:
    import zipfile

    try:
        with zipfile.ZipFile(file.stream()) as archive:
            names = [name.rpartition("/")[2] for name in archive.namelist()]
    except (zipfile.BadZipFile, NotImplementedError, UnicodeDecodeError) as error:
        raise file.error(f"is a damaged or cut ZIP archive ({error})") from error
    if "meta.json" in names:
        return "sog"
    if any(name.endswith(".npy") for name in names):
        return "npz"
    if "data.pkl" in names:
        raise file.error("is a PyTorch checkpoint; export a PLY from the trainer")
    raise file.error("is a ZIP archive that holds neither a SOG nor NumPy arrays; unpack it first")
