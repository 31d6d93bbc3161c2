"""The two JavaScript libraries that the page loads. They are pinned here, and are no part of splatpack."""

from __future__ import annotations

import base64
import hashlib
from dataclasses import dataclass
from pathlib import Path

from splatpack.errors import OptionError

_CDN = "https://cdn.jsdelivr.net/npm"


@dataclass(frozen=True)
class Library:
    package: str
    version: str
    file: str
    integrity: str
    """The file's hash, as Subresource Integrity writes it."""

    @property
    def release(self) -> str:
        return f"{self.package}@{self.version}"

    @property
    def public_url(self) -> str:
        return f"{_CDN}/{self.release}/{self.file}"

    @property
    def local_url(self) -> str:
        """It ends in .js because many hosts know neither how to label nor to compress .mjs."""
        return f"libraries/{self.package}.js"

    def files_from(self, assets: Path) -> dict[str, bytes]:
        """The library and its licence by their names in a site, from an npm project or its node_modules."""
        folders = (assets / "node_modules" / self.package, assets / self.package)
        folder = next((folder for folder in folders if (folder / self.file).is_file()), None)
        remedy = "run `npm install " + " ".join(each.release for each in LIBRARIES.values()) + "` there"
        if folder is None:
            raise OptionError(f"{assets}: does not hold the package {self.package}; {remedy}")
        code = (folder / self.file).read_bytes()
        if f"sha384-{base64.b64encode(hashlib.sha384(code).digest()).decode()}" != self.integrity:
            raise OptionError(f"{folder / self.file}: is not the file of {self.release}; {remedy}")
        licence = (folder / "LICENSE").read_bytes()
        return {self.local_url: code, f"libraries/{self.package}.LICENSE.txt": licence}


LIBRARIES = {
    "engine": Library(
        "playcanvas",
        "2.24.3",
        "build/playcanvas.min.mjs",
        "sha384-t01f/Wbz6+Gteo1NiBLzAayXe5pChcjgpKcWcDIRlxq7c+tvlmfGIHSYp1c+ti/3",
    ),
    "zstd": Library(
        "fzstd",
        "0.1.1",
        "esm/index.mjs",
        "sha384-/9U+PI4QddC9gB4/70Oc1Jky1kqgNYz0C+Bne06NjReFT5QhWw5R7nz2a+sIGmQ9",
    ),
}
