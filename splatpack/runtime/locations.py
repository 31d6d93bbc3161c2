"""Paths, URLs and file objects, told apart in one place."""

from __future__ import annotations

import os
import re
from typing import IO, Any

from splatpack.errors import OptionError

Location = str | os.PathLike[str] | IO[bytes]

_WEB_SECONDS = 60
"""How long a web server may stay silent."""


def location_path(location: Location) -> str | None:
    """The path or URL; None for a file object. A leading ~/ is the home folder, as in a shell."""
    if not isinstance(location, str | os.PathLike):
        return None
    path = os.fspath(location)
    if "\0" in path:
        raise OptionError(f"{path!r} is not a possible file name")
    return os.path.expanduser(path) if path.startswith("~/") else path.removeprefix("file://")


def location_name(location: Location) -> str:
    """What to call a location in a message."""
    path = location_path(location)
    return str(getattr(location, "name", "<file object>")) if path is None else path


def is_url(path: str) -> bool:
    return re.match(r"[a-zA-Z][\w+.-]+(://|::)", path) is not None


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

        # The default limits a whole request to five minutes, which a large download outlasts. And a range
        # of a body that the server has compressed on the way would be the wrong bytes.
        patience = ClientTimeout(None, sock_connect=_WEB_SECONDS, sock_read=_WEB_SECONDS)
        options = {"client_kwargs": {"timeout": patience}, "headers": {"Accept-Encoding": "identity"}}
    try:
        return url_to_fs(url, **options)
    except (ImportError, ValueError) as error:
        raise OptionError(f"{url}: {error}") from error


def is_folder(path: str) -> bool:
    if not is_url(path):
        return os.path.isdir(path)
    if is_web(path):  # A web server has no folders; asking would download the page.
        return path.endswith("/")
    system, inner = file_system(path)
    return bool(system.isdir(inner))


def location_exists(path: str) -> bool:
    if not is_url(path):
        return os.path.lexists(path)
    system, inner = file_system(path)
    return bool(system.exists(inner))


def join(folder: str, relative: str) -> str:
    return f"{folder.rstrip('/')}/{relative}" if is_url(folder) else os.path.join(folder, relative)


def beside(path: str, relative: str) -> str:
    """The location of `relative` in the folder that holds `path`."""
    if is_web(path):
        from urllib.parse import quote

        relative = quote(relative)
    return join(file_name(path).rpartition("/")[0] if is_url(path) else os.path.dirname(path), relative)


def same_file(first: str, second: str) -> bool:
    """Whether two paths or URLs lead to one existing file."""
    if is_url(first) or is_url(second):
        return first == second
    return os.path.exists(first) and os.path.exists(second) and os.path.samefile(first, second)
