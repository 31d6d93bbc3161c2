"""Deflate and CRC-32 at several times the standard library's speed, with its interface."""

try:
    from isal import igzip as gzip
    from isal import isal_zlib as zlib
except ImportError:  # ISA-L has no wheel for Windows on Arm, where zlib-ng is installed in its place.
    from zlib_ng import gzip_ng as gzip  # type: ignore[no-redef]
    from zlib_ng import zlib_ng as zlib  # type: ignore[no-redef]

__all__ = ["gzip", "zlib"]
