"""Byte ranges of a file behind a URL, all from one version of that file."""

from __future__ import annotations

import io
import os
import re
import shutil
from typing import IO, TYPE_CHECKING, Any

from splatpack.errors import FormatError
from splatpack.runtime.locations import file_system, is_url, is_web, remote_errors

if TYPE_CHECKING:
    from aiohttp import ClientResponse

CHANGED = "changed while it was being read"

ATTEMPTS = 5
FIRST_PAUSE_SECONDS = 0.5
"""Each further pause is twice as long, so a server has about eight seconds to recover."""

_HEAD_BYTES = 1 << 12
_PASSING_STATUSES = (408, 429, 500, 502, 503, 504)
_VERSION_KEYS = ("etag", "generation", "lastmodified", "last_modified", "mtime", "updated", "created", "crc")
"""What the stores of fsspec call the facts that change with a file's content."""


class _Refused(FormatError):
    """A web server has no such file, or will not give it. S3 answers both with 403."""


def location_exists(path: str) -> bool:
    """A server that fails raises `FormatError`: that is no proof that the file is absent."""
    if not is_url(path):
        return os.path.lexists(path)
    if is_web(path):
        try:
            return bool(WebFile(path))
        except _Refused:
            return False
    with remote_errors(path, verb="reached"):
        system, inner = file_system(path)
        return bool(system.exists(inner))


class StoreFile:
    """A file of any fsspec file system. `stamp` is None if the store does not tell versions apart."""

    head = b""

    def __init__(self, url: str) -> None:
        self._url = url
        with remote_errors(url):
            self._system, self._path = file_system(url)
            self._version = self._current_version()
        self.size: int | None = self._version[0]
        self.stamp = self._version if len(self._version) > 1 else None

    def read(self, offset: int, length: int) -> bytes | None:
        with remote_errors(self._url):
            data = self._system.cat_file(self._path, start=offset, end=offset + length)
            self._check_version()
        return data

    def download(self, target: IO[bytes]) -> None:
        with remote_errors(self._url), self._system.open(self._path) as file:
            shutil.copyfileobj(file, target, 1 << 22)
            self._check_version()

    def _current_version(self) -> tuple[Any, ...]:
        self._system.invalidate_cache(self._path)
        facts = {key.lower(): value for key, value in self._system.info(self._path).items()}
        return facts.get("size"), *(str(facts[key]) for key in _VERSION_KEYS if facts.get(key))

    def _check_version(self) -> None:
        if self._current_version() != self._version:
            raise FormatError(f"{self._url}: {CHANGED}")


class WebFile:
    """A file on a web server. `size` is None if the server does not tell it, and `stamp` likewise.

    Only GET is used, since an address that is signed for it refuses HEAD.
    """

    def __init__(self, url: str) -> None:
        from urllib.parse import quote, urlsplit

        from yarl import URL

        self._url, self._system = url, file_system(url)[0]
        with remote_errors(url):
            # A signature covers the address as it is written, so only what cannot be sent is escaped.
            parts = urlsplit(url)
            path, query = (quote(part, safe="%/:?@!$&'()*+,;=[]|") for part in (parts.path, parts.query))
            origin = URL(f"{parts.scheme}://{parts.netloc}")
            self._address = URL(f"{origin}{path}{'?' * bool(query)}{query}", encoded=True)
        self._version: tuple[int | None, str | None, str | None] | None = None
        self.head = self._fetch_range(0, _HEAD_BYTES) or b""
        assert self._version
        self.size: int | None = self._version[0]
        self.stamp: tuple[Any, ...] | None = self._version if any(self._version[1:]) else None

    def read(self, offset: int, length: int) -> bytes | None:
        """The bytes of a range, or None if the server ignores ranges."""
        data = self._fetch_range(offset, length)
        has_tag = self._version and self._version[1]
        if data and not has_tag:  # A date is only good to a second, and some servers give none.
            self._check_head(self._fetch_range(0, len(self.head)) or b"")
        return data

    def download(self, target: IO[bytes]) -> None:
        self._fetch(target, None)
        target.seek(0)
        self._check_head(target.read(len(self.head)))

    def _check_head(self, head: bytes) -> None:
        if head != self.head:
            raise FormatError(f"{self._url}: {CHANGED}")

    def _fetch_range(self, offset: int, length: int) -> bytes | None:
        data = io.BytesIO()
        return data.getvalue() if self._fetch(data, range(offset, offset + length)) else None

    def _fetch(self, target: IO[bytes], wanted: range | None) -> bool:
        import aiohttp
        import tenacity
        from fsspec.asyn import sync

        def may_pass(error: BaseException) -> bool:
            if isinstance(error, aiohttp.ClientResponseError):
                return error.status in _PASSING_STATUSES
            cut = isinstance(error, aiohttp.ClientConnectionError | aiohttp.ClientPayloadError)
            return cut and not isinstance(error, aiohttp.ClientSSLError | aiohttp.ServerTimeoutError)

        retrying = tenacity.AsyncRetrying(
            retry=tenacity.retry_if_exception(may_pass),
            stop=tenacity.stop_after_attempt(ATTEMPTS),
            wait=tenacity.wait_exponential(FIRST_PAUSE_SECONDS),
            reraise=True,
        )

        async def attempts() -> bool:
            try:
                return await retrying(self._request, target, wanted)
            except aiohttp.ClientResponseError as error:
                cause = f"the server answered {error.status} {error.message}".strip()
                if error.status in (401, 403, 404, 410):
                    raise _Refused(f"{self._url}: {cause}") from error
            except aiohttp.ServerTimeoutError:
                cause = "cannot be read: the server stopped answering"
            except (aiohttp.ClientPayloadError, aiohttp.ServerDisconnectedError):
                cause = f"cannot be read: the reply was empty or cut off, in the last of {ATTEMPTS} attempts"
            raise FormatError(f"{self._url}: {' '.join(cause.split())}")

        with remote_errors(self._url):
            return sync(self._system.loop, attempts)

    async def _request(self, target: IO[bytes], wanted: range | None) -> bool:
        """Put a range, or the whole file, in `target`. False if the server cannot give that range."""
        from aiohttp import ClientPayloadError

        # A range of a body that the server has compressed on the way would be the wrong bytes.
        headers = {"Accept-Encoding": "identity"}
        if wanted:
            headers["Range"] = f"bytes={wanted.start}-{wanted.stop - 1}"
        session = await self._system.set_session()
        async with session.get(self._address, headers=headers, auto_decompress=not wanted) as response:
            if response.status != 416:  # The range is past the end: the file is empty, or has shrunk.
                response.raise_for_status()
            if response.ok and response.content_length == 0:
                raise ClientPayloadError
            start, size = _extent(response)
            self._check_version(size, response.headers.get("ETag"), response.headers.get("Last-Modified"))
            if not response.ok or (wanted and (not size or start != wanted.start)):
                return False
            target.seek(0)
            target.truncate()
            async for piece in response.content.iter_any():
                target.write(piece)
                if wanted and target.tell() >= len(wanted):  # A server that ignores Range would go on.
                    target.truncate(len(wanted))
                    return True
        # A server may give less of a range than was asked, and is then asked for the rest.
        if target.tell() < (1 if response.status == 206 else size or 0):
            raise ClientPayloadError
        return True

    def _check_version(self, size: int | None, tag: str | None, modified: str | None) -> None:
        tag = tag and tag.removeprefix("W/")  # A cache on the way may weaken it.
        self._version = self._version or (size, tag, modified)
        pairs = zip(self._version, (size, tag, modified), strict=True)
        if any(was != now and None not in (was, now) for was, now in pairs):
            raise FormatError(f"{self._url}: {CHANGED}")


def _extent(response: ClientResponse) -> tuple[int, int | None]:
    """Where in the file a reply's body starts, and the file's size if the reply tells it."""
    if response.headers.get("Content-Encoding", "identity") != "identity":
        return 0, None
    if response.status == 200:
        return 0, response.content_length
    match = re.fullmatch(r"bytes (?:(\d+)-\d+|\*)/(\d+)", response.headers.get("Content-Range", ""))
    return (int(match[1] or 0), int(match[2])) if match else (0, None)
