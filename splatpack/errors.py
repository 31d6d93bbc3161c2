"""The exceptions that splatpack raises on purpose. Each message is one line: the file, then the cause."""


class SplatpackError(Exception):
    """Root of every error that bad input, a bad option or the file system can cause."""


class FormatError(SplatpackError, ValueError):
    """An input is missing, damaged, or not what it should be."""


class LimitError(SplatpackError, ValueError):
    """A scene is past a stated limit of splatpack, of the memory budget, or of the chosen format."""


class OptionError(SplatpackError, ValueError):
    """An option or argument has a value that cannot be used."""


class OutputError(SplatpackError, OSError):
    """An output cannot be written, or would replace something."""


def with_notes(message: str, error: BaseException) -> str:
    """`message`, then what `error.add_note` has added, in one line."""
    return "; ".join([message, *getattr(error, "__notes__", ())])
