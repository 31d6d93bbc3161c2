"""How objects show in a notebook, where that takes code from a higher layer than their own."""

from collections.abc import Callable

html_views: dict[str, Callable[..., str]] = {}
"""By class name. The top-level package fills it in, so that `scene` need not import the renderer."""
