"""A web server on loopback for a fixed set of files. No request ever names a path on disk."""

from __future__ import annotations

import posixpath
import re
import secrets
import socketserver
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any

from splatpack.errors import OptionError, SplatpackError
from splatpack.runtime.inputs import InputFile

Content = bytes | InputFile
PAGE = "index.html"

_HOST = "127.0.0.1"
_HOST_NAMES = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?", re.IGNORECASE)
"""Any port will do, as through an SSH tunnel. Another name is a web page's own, pointed at this machine."""
_RANGE = re.compile(r"bytes=(?:(\d{1,20})-(\d{0,20})|-(\d{1,20}))")
_PIECE_BYTES = 1 << 20
_TYPES = {
    ".html": "text/html; charset=utf-8",
    ".css": "text/css; charset=utf-8",
    ".js": "text/javascript; charset=utf-8",
    ".json": "application/json",
    ".svg": "image/svg+xml",
    ".txt": "text/plain; charset=utf-8",
}


def size_of(content: Content) -> int:
    return len(content) if isinstance(content, bytes) else content.size


def pieces_of(content: Content, span: range | None = None) -> Iterator[bytes]:
    span = range(size_of(content)) if span is None else span
    for start in span[::_PIECE_BYTES]:
        stop = min(start + _PIECE_BYTES, span.stop)
        yield content[start:stop] if isinstance(content, bytes) else content.read(start, stop - start)


class Server(socketserver.ThreadingTCPServer):
    """Serves `files` by name under `url`, from a thread of its own, until it is closed.

    `url` holds a random word, so that other users of the machine, and other web pages, cannot guess it.
    """

    daemon_threads = True
    allow_reuse_address = sys.platform != "win32"  # There it would let two servers share a port.
    request_queue_size = 64
    before_page: Callable[[], None] | None = None
    """May bring `files` up to date. If it raises a `SplatpackError`, the browser shows that instead."""

    def __init__(self, files: Mapping[str, Content], port: int = 0) -> None:
        if not 0 <= port <= 65535:
            raise OptionError(f"--port must be from 0 to 65535, not {port}")
        try:
            super().__init__((_HOST, port), _Handler)
        except OSError as error:
            raise OptionError(f"port {port} cannot be used: {error.strerror}; choose another") from error
        self.files, self.prefix = files, f"/{secrets.token_urlsafe(12)}/"
        self.url = f"http://{_HOST}:{self.server_address[1]}{self.prefix}"
        threading.Thread(target=self.serve_forever, args=(0.1,), name="splatpack-view", daemon=True).start()

    def close(self) -> None:
        self.files = {}  # Connections that are kept alive outlast the listening socket.
        self.shutdown()
        self.server_close()

    def handle_error(self, request: Any, client_address: Any) -> None:
        """A tab that closes, or a file that is cut while it is read, ends the connection and no more."""
        if not isinstance(sys.exception(), OSError | SplatpackError):
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    server: Server
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    timeout = 300

    def do_GET(self) -> None:
        path = self.path.partition("?")[0]
        prefix, name = path[: len(self.server.prefix)], path[len(self.server.prefix) :] or PAGE
        is_ours = secrets.compare_digest(prefix.encode(), self.server.prefix.encode())
        if not _HOST_NAMES.fullmatch(self.headers.get("Host", "")):
            self.send_error(
                HTTPStatus.FORBIDDEN, explain="This server answers only as 127.0.0.1 or localhost"
            )
        elif is_ours and name == PAGE and (fault := self._refresh()):
            self.send_error(HTTPStatus.SERVICE_UNAVAILABLE, explain=fault)
        elif not is_ours or (content := self.server.files.get(name)) is None:
            self.send_error(HTTPStatus.NOT_FOUND, explain="Open the whole address that splatpack printed")
        else:
            self._send(name, content)

    do_HEAD = do_GET

    def _refresh(self) -> str | None:
        try:
            if self.server.before_page:
                self.server.before_page()
        except SplatpackError as error:
            return str(error)
        return None

    def _send(self, name: str, content: Content) -> None:
        size = size_of(content)
        span = _asked_span(self.headers.get("Range", ""), size)
        if span is None:
            self.send_response(HTTPStatus.OK)
        elif span:
            self.send_response(HTTPStatus.PARTIAL_CONTENT)
            self.send_header("Content-Range", f"bytes {span[0]}-{span[-1]}/{size}")
        else:
            self.send_response(HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE)
            self.send_header("Content-Range", f"bytes */{size}")
        self.send_header("Content-Length", str(size if span is None else len(span)))
        self.send_header("Content-Type", _TYPES.get(posixpath.splitext(name)[1], "application/octet-stream"))
        self.send_header("Accept-Ranges", "bytes")
        self.send_header("Cache-Control", "no-store")
        self.send_header("X-Content-Type-Options", "nosniff")
        self.end_headers()
        if self.command == "GET":
            self.wfile.writelines(pieces_of(content, span))

    def log_message(self, format: str, *arguments: Any) -> None:
        pass


def _asked_span(header: str, size: int) -> range | None:
    """The bytes that a Range header asks for. None for all: RFC 9110 lets a server ignore other forms."""
    if not (match := _RANGE.fullmatch(header.strip())):
        return None
    first, last, suffix = match.groups()
    if suffix:
        return range(max(size - int(suffix), 0), size)
    return range(min(int(first), size), min(int(last) + 1, size) if last else size)
