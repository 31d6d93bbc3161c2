"""Named values that a job's tasks hand to each other: in memory, or in a folder that all workers see."""

from __future__ import annotations

import contextlib
import os
import pickle
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import IO, Any
from urllib.parse import quote

import cloudpickle
import numpy as np

from splatpack.runtime.inputs import InputFile
from splatpack.runtime.scratch import scratch_error


class Store(ABC):
    """Write each name once, since a task may run again after a fault. Treat what comes back as read-only."""

    @abstractmethod
    def put(self, name: str, value: Any) -> None:
        """Keep any picklable value. Readers see all of it or nothing."""

    @abstractmethod
    def get(self, name: str) -> Any:
        """What `put` kept."""

    @abstractmethod
    def put_arrays(self, name: str, arrays: Iterable[np.ndarray]) -> None:
        """Keep the bytes of C-contiguous arrays, back to back, to be read in pieces."""

    @abstractmethod
    def read_into(self, name: str, offset: int, arrays: Sequence[np.ndarray]) -> None:
        """Fill C-contiguous arrays from what `put_arrays` kept, starting at a byte offset."""

    @abstractmethod
    def delete(self, name: str) -> None:
        """Free a value. Only tasks that have finished may have needed it."""

    @abstractmethod
    def __contains__(self, name: str) -> bool: ...


class MemoryStore(Store):
    def __init__(self) -> None:
        self._values: dict[str, Any] = {}

    def put(self, name: str, value: Any) -> None:
        self._values[name] = value

    def get(self, name: str) -> Any:
        return self._values[name]

    def put_arrays(self, name: str, arrays: Iterable[np.ndarray]) -> None:
        self._values[name] = np.concatenate([np.empty(0, np.uint8), *map(_bytes_of, arrays)])

    def read_into(self, name: str, offset: int, arrays: Sequence[np.ndarray]) -> None:
        for array in arrays:
            _bytes_of(array)[:] = self._values[name][offset : offset + array.nbytes]
            offset += array.nbytes

    def delete(self, name: str) -> None:
        self._values.pop(name, None)

    def __contains__(self, name: str) -> bool:
        return name in self._values


@dataclass(frozen=True)
class FolderStore(Store):
    """One file for each name. It pickles as the folder's path."""

    folder: str
    job: str = ""
    """A prefix of every file's name. A Dask task left over from an earlier job writes under another."""

    def _path(self, name: str) -> str:
        return os.path.join(self.folder, quote(f"{self.job} {name}", safe=" "))

    @contextlib.contextmanager
    def _writing(self, name: str) -> Iterator[IO[bytes]]:
        temporary = os.path.join(self.folder, f"{os.urandom(8).hex()}.partial")
        try:
            with open(temporary, "xb") as file:
                yield file
            os.replace(temporary, self._path(name))
        except OSError as error:
            raise scratch_error(os.path.dirname(self.folder), error) from error
        finally:
            with contextlib.suppress(OSError):
                os.unlink(temporary)

    def put(self, name: str, value: Any) -> None:
        with self._writing(name) as file:
            cloudpickle.dump(value, file)  # Unlike pickle, it takes stages that a notebook defines.

    def get(self, name: str) -> Any:
        with InputFile(self._path(name)) as file:
            try:
                return pickle.load(file.stream())
            except (EOFError, pickle.UnpicklingError) as error:
                raise file.error(
                    "this saved step is damaged; run the command again to start afresh"
                ) from error

    def put_arrays(self, name: str, arrays: Iterable[np.ndarray]) -> None:
        with self._writing(name) as file:
            file.writelines(_bytes_of(array).data for array in arrays)

    def read_into(self, name: str, offset: int, arrays: Sequence[np.ndarray]) -> None:
        with InputFile(self._path(name)) as file:
            for array in arrays:
                file.read_into(offset, _bytes_of(array))
                offset += array.nbytes

    def delete(self, name: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self._path(name))

    def __contains__(self, name: str) -> bool:
        return os.path.exists(self._path(name))


def _bytes_of(array: np.ndarray) -> np.ndarray:
    return array.reshape(-1).view(np.uint8)
