"""Inputs read by range, and outputs that appear whole or not at all."""

import io
import os

import pytest

from splatpack.errors import FormatError, OutputError
from splatpack.runtime.inputs import InputFile
from splatpack.runtime.outputs import Output
from tests.support import files_in

DATA = bytes(range(256)) * 40
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX links, locks and modes")


class Unseekable(io.RawIOBase):
    def __init__(self):
        self.readinto = io.BytesIO(DATA).readinto

    def readable(self):
        return True


@pytest.mark.parametrize("kind", ["path", "file URL", "object", "pipe"])
def test_any_input_is_read_by_range(tmp_path, kind):
    path = tmp_path / "a"
    path.write_bytes(DATA)
    places = {"path": path, "file URL": f"file://{path}", "object": io.BytesIO(DATA), "pipe": Unseekable()}
    with InputFile(places[kind]) as file:
        assert file.size == len(DATA) and file.read(5000, 7) == DATA[5000:5007]
        assert file.stream(10, 20).read() == DATA[10:30]
        with pytest.raises(FormatError, match="cut short"):
            file.array(0, 10**15)


def test_a_file_that_shrinks_is_an_error(tmp_path):
    (tmp_path / "a").write_bytes(DATA)
    with InputFile(tmp_path / "a") as file:
        os.truncate(tmp_path / "a", 100)
        with pytest.raises(FormatError, match="became shorter"):
            file.read(0, 200)


@posix_only
@pytest.mark.parametrize(
    "name", ["../other", "a/../../other", "..\\other", "{other}", "file://{other}", "link"]
)
def test_an_index_cannot_name_what_is_outside_its_folder(tmp_path, name):
    (tmp_path / "scene").mkdir()
    for path in "other", "scene/index":
        (tmp_path / path).write_bytes(DATA)
    (tmp_path / "scene/link").symlink_to(tmp_path / "other")
    with InputFile(tmp_path / "scene/index") as index, pytest.raises(FormatError, match="outside its folder"):
        index.sibling(name.format(other=tmp_path / "other"))


@pytest.mark.parametrize("fault", [KeyboardInterrupt, ValueError, OSError(28, "No space left on device")])
def test_a_failure_leaves_what_was_there(tmp_path, fault):
    (tmp_path / "old").write_bytes(b"old")
    for name in "old", "new/deeper/file":
        with (
            pytest.raises((KeyboardInterrupt, ValueError, OutputError)),
            Output(tmp_path / name, True) as out,
        ):
            out.file.write(DATA)
            out.sibling("more/image").write(DATA)
            raise fault
    assert files_in(tmp_path) == ["old"] and (tmp_path / "old").read_bytes() == b"old"


def test_a_name_taken_during_the_work_is_not_replaced(tmp_path):
    with pytest.raises(OutputError, match="already exists"), Output(tmp_path / "a") as output:
        output.sibling("image").write(DATA)
        (tmp_path / "a").write_bytes(b"theirs")
    assert files_in(tmp_path) == ["a"] and (tmp_path / "a").read_bytes() == b"theirs"


@posix_only
def test_two_writers_of_one_name_do_not_mix(tmp_path):
    with Output(tmp_path / "a") as first:
        first.file.write(DATA)
        with pytest.raises(OutputError, match="another process"):
            Output(tmp_path / "a", force=True)
    assert (tmp_path / "a").read_bytes() == DATA


@posix_only
def test_replacing_keeps_the_link_and_the_mode(tmp_path):
    (tmp_path / "real").touch(0o600)
    (tmp_path / "link").symlink_to("real")
    with Output(tmp_path / "link", force=True) as output:
        output.file.write(DATA)
    assert (tmp_path / "link").is_symlink() and (tmp_path / "real").read_bytes() == DATA
    assert (tmp_path / "real").stat().st_mode & 0o777 == 0o600


def test_the_longest_name_can_be_written(tmp_path):
    with Output(tmp_path / ("é" * 127)) as output:
        output.file.write(DATA)
    assert files_in(tmp_path) == ["é" * 127]
