"""Paths, URLs, file objects and bytes, told apart in one place."""

from __future__ import annotations

import os
import posixpath
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

from splatpack.errors import FormatError, OptionError, SplatpackError

Location = str | os.PathLike[str] | IO[bytes] | bytes
"""`bytes` are a file's content, never its name, and can only be read."""

IN_MEMORY = (bytes, bytearray, memoryview)

_WEB_SECONDS = 60
"""How long a web server may stay silent."""


def location_path(location: Location) -> str | None:
    """The path or URL; None for a file object or bytes.

    A URL of this machine's own disk becomes its path, and a leading ~/ the home folder, as in a shell.
    """
    if not isinstance(location, str | os.PathLike):
        return None
    path = os.fspath(location)
    if match := re.match(r"file:(?://(?:localhost(?=/))?|(?=/))", path, re.IGNORECASE):
        from urllib.request import url2pathname

        path = path[match.end() :]
        on_a_share = os.name == "nt" and not re.match(r"[/\\]|\w:", path)
        path = url2pathname("//" * on_a_share + path)
    if "\0" in path:
        raise OptionError(f"{path!r} is not a possible file name")
    return (
        os.path.expanduser(path) if path.startswith(("~/", f"~{os.sep}")) else path.removeprefix("local://")
    )


def location_name(location: Location) -> str:
    """What to call a location in a message."""
    if isinstance(location, IN_MEMORY):
        return "<bytes>"
    path = location_path(location)
    return str(getattr(location, "name", "<file object>")) if path is None else path


def is_url(path: str) -> bool:
    """fsspec chains URLs with "::", as in simplecache::s3://a/b. Without "://", that is only a name."""
    return re.match(r"([a-zA-Z]\w+::)*[a-zA-Z][\w+.-]+://", path) is not None


def is_web(path: str) -> bool:
    return path.lower().startswith(("http://", "https://"))


def file_name(location: Location) -> str:
    """The location's name without a web address's query, so that it ends as the file's name does."""
    name = location_name(location)
    return re.split(r"[?#]", name)[0] if is_web(name) else name


def file_system(url: str) -> tuple[Any, str]:
    """The fsspec file system of a URL, and the path in it."""
    from fsspec.core import url_to_fs

    options: dict[str, Any] = {}
    if is_web(url):
        from aiohttp import ClientTimeout

        options["client_kwargs"] = {
            # The default limits a whole request to five minutes, which a large download outlasts.
            "timeout": ClientTimeout(None, sock_connect=_WEB_SECONDS, sock_read=_WEB_SECONDS),
            "trust_env": True,  # http_proxy, https_proxy, no_proxy and .netrc.
            "requote_redirect_url": False,  # A redirect often leads to a signed address.
        }
    try:
        return url_to_fs(url, **options)
    except (ImportError, ValueError) as error:
        raise OptionError(f"{url}: {error}") from error


@contextmanager
def remote_errors(url: str, kind: type[SplatpackError] = FormatError, verb: str = "read") -> Iterator[None]:
    """Make one line of whatever a store's client raises: their exceptions have no common root."""
    try:
        yield
    except (SplatpackError, MemoryError):
        raise
    except FileNotFoundError as error:
        raise kind(f"{url}: no such file") from error
    except Exception as error:
        cause = " ".join(str(error).split()) or type(error).__name__
        raise kind(f"{url}: cannot be {verb}: {cause}") from error


def is_folder(path: str) -> bool:
    if not is_url(path):
        return os.path.isdir(path)
    if is_web(path):  # A web server has no folders; asking would download the page.
        return file_name(path).endswith("/")
    with remote_errors(path, verb="reached"):
        system, inner = file_system(path)
        return bool(system.isdir(inner))


def join(folder: str, relative: str) -> str:
    if not is_url(folder):
        return os.path.join(folder, *relative.split("/"))
    return f"{file_name(folder).rstrip('/')}/{relative}"


def beside(path: str, relative: str) -> str:
    """The location of `relative` in the folder that holds `path`."""
    if is_web(path):
        from urllib.parse import quote

        relative = quote(relative)
    return join(file_name(path).rpartition("/")[0] if is_url(path) else os.path.dirname(path), relative)


def identity(path: str) -> object:
    """A value that is equal for all spellings of one file, through links, "..", or a store's other names."""
    if is_url(path) and not is_web(path):
        path = str(location_path(path.rpartition("::")[2]))  # The last link of a chain holds the bytes.
    if is_web(path):
        return path
    if is_url(path):
        with remote_errors(path, verb="reached"):
            system, inner = file_system(path)
        return type(system), getattr(system, "host", None), posixpath.normpath(inner)
    # `realpath` takes "absent/../a" for "a", as writing does; the system itself would find no such file.
    path = os.path.realpath(path)
    try:
        return file_identity(os.stat(path)) or os.path.normcase(path)
    except OSError:
        return os.path.normcase(path)


def file_identity(status: os.stat_result) -> tuple[int, int] | None:
    """None on the network drives that number no files."""
    return (status.st_dev, status.st_ino) if status.st_ino else None


def same_file(first: str, second: str) -> bool:
    return identity(first) == identity(second)
