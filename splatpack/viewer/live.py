"""A served site that follows its scenes' files."""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextlib import ExitStack

from splatpack.runtime.resources import current, resources
from splatpack.viewer.server import Server
from splatpack.viewer.site import Site


class LiveSite:
    """Serves what `build` makes, and builds it again when the page is asked for after a file has changed."""

    def __init__(self, build: Callable[[ExitStack], Site], port: int) -> None:
        self._build, self._limits = build, vars(current())
        self._lock, self._open = threading.Lock(), ExitStack()
        self._server = Server({}, port)  # A port that is taken is refused before the work.
        self.url = self._server.url
        try:
            self.site = self._rebuilt()
        except BaseException:
            self._server.close()
            raise
        self._server.before_page = self._refresh

    def close(self) -> None:
        self._server.close()
        with self._lock:
            self._open.close()
            self._server.files = {}

    def _refresh(self) -> None:
        with self._lock, resources(**self._limits):
            if self._server.files and any(scene.has_changed() for scene in self.site.scenes):
                self.site = self._rebuilt()

    def _rebuilt(self) -> Site:
        """The earlier files stay open, and served, if this fails."""
        with ExitStack() as stack:
            site = self._build(stack)
            earlier, self._open = self._open, stack.pop_all()
        self._server.files = site.files
        earlier.close()
        return site
