"""Inputs read by range, and outputs that appear whole or not at all."""

import io
import os
import time
from pathlib import Path

import pytest

from splatpack.errors import FormatError, OutputError
from splatpack.runtime.inputs import InputFile
from splatpack.runtime.outputs import Output
from tests.support import contents, files_in

DATA = bytes(range(256)) * 40
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX links, locks and modes")


class Unseekable(io.RawIOBase):
    def __init__(self):
        self.readinto = io.BytesIO(DATA).readinto

    def readable(self):
        return True


@pytest.mark.parametrize("kind", ["path", "file URL", "localhost", "object", "pipe", "bytes", "view"])
def test_any_input_is_read_by_range(tmp_path, kind):
    path = tmp_path / "my scène 100%"
    path.write_bytes(DATA)
    places = {"path": path, "file URL": path.as_uri(), "object": io.BytesIO(DATA), "pipe": Unseekable()}
    places |= {
        "localhost": path.as_uri().replace("//", "//localhost", 1),
        "bytes": DATA,
        "view": memoryview(DATA),
    }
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
def test_a_name_with_two_colons_is_a_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with Output("run::1.ply") as output:
        output.file.write(DATA)
    with InputFile("run::1.ply") as file:
        assert file.size == len(DATA) and files_in(tmp_path) == ["run::1.ply"]


@pytest.mark.parametrize("time_put_back", [False, pytest.param(True, marks=posix_only)])
def test_a_file_that_is_rewritten_is_an_error(tmp_path, time_put_back):
    path = tmp_path / "a"
    path.write_bytes(DATA)
    os.utime(path, (1, 1))
    with InputFile(path) as file:
        file.read(0, 200)
        time.sleep(0.02)  # A tick of the file system's clock.
        path.write_bytes(DATA[::-1])
        if time_put_back:
            os.utime(path, (1, 1))
        with pytest.raises(FormatError, match="changed while"):
            file.read(200, 200)


@posix_only
def test_an_open_file_outlasts_its_name_but_a_sibling_may_not_be_swapped(tmp_path):
    for name, data in ("index", DATA), ("image", b"old"), ("new", b"newer"):
        (tmp_path / name).write_bytes(data)
    with InputFile(tmp_path / "index") as index:
        index.sibling("image").close()
        (tmp_path / "index").unlink()
        assert index.read(0, 9) == DATA[:9]
        (tmp_path / "new").replace(tmp_path / "image")
        with pytest.raises(FormatError, match="image: changed while"):
            index.sibling("image")


@pytest.mark.parametrize(
    "spelling",
    ["./a", "absent/../a", "local://{path}", "{uri}", "simplecache::{uri}", "zip://inner::{uri}", "hard"],
)
def test_no_spelling_of_the_input_is_an_output(tmp_path, monkeypatch, spelling):
    monkeypatch.chdir(tmp_path)
    (path := tmp_path / "a").write_bytes(DATA)
    os.link("a", "hard")
    other = spelling.format(path=path, uri=path.as_uri())
    for output, given in (other, "a"), ("a", other):
        with pytest.raises(OutputError, match="also the input"):
            Output(output, force=True, inputs=[given])
    with path.open("ab") as file, pytest.raises(OutputError, match="also the input"):
        Output(file, inputs=[other])
    assert files_in(tmp_path) == ["a", "hard"] and path.read_bytes() == DATA


@posix_only
@pytest.mark.parametrize(
    "name",
    [
        "../other",
        "a/../../other",
        "..\\other",
        "{other}",
        "file://{other}",
        "file:{other}",
        "C:x",
        "~/x",
        "link",
    ],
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


def write_folder(index, files, retired=(), inputs=()):
    with Output(index, force=True, inputs=inputs) as output:
        for name in retired:
            output.retire(name)
        for name, data in files.items():
            (output.file if name == index.name else output.sibling(name)).write(data)


OLD = {"index": b"old", "0/a": b"old", "1/deep/b": b"old", "2/c": b"old"}
NEW = {"index": b"new", "0/a": b"new", "3/d": b"new"}


def test_a_folder_output_clears_away_the_earlier_one_and_nothing_else(tmp_path):
    kept = {"2/notes": b"mine", "master": b"input"}
    write_folder(tmp_path / "site/index", OLD | kept)
    (tmp_path / "outside").write_bytes(b"mine")
    write_folder(tmp_path / "site/index", NEW, [*OLD, "master", "../outside"], [f"{tmp_path}/site/master"])
    assert contents(tmp_path / "site") == NEW | kept
    assert (tmp_path / "outside").exists() and not (tmp_path / "site/1").exists()


@pytest.mark.parametrize("step", range(7))
def test_a_folder_output_that_fails_at_any_rename_is_undone_and_never_mixed(tmp_path, monkeypatch, step):
    write_folder(tmp_path / "index", OLD)
    before, steps = files_in(tmp_path), iter(range(99))

    def failing(rename):
        def wrapper(*paths):
            shown = {name: data for name, data in contents(tmp_path).items() if name[0] != "."}
            assert "index" not in shown or shown == OLD
            if next(steps) == step:
                raise KeyboardInterrupt
            return rename(*paths)

        return wrapper

    monkeypatch.setattr(os, "rename", failing(os.rename))
    monkeypatch.setattr(os, "replace", failing(os.replace))
    with pytest.raises(KeyboardInterrupt):
        write_folder(tmp_path / "index", NEW, OLD)
    assert contents(tmp_path) == OLD and files_in(tmp_path) == before


def test_every_file_is_on_the_disk_before_any_takes_its_name(tmp_path, monkeypatch):
    write_folder(tmp_path / "index", OLD)
    flushed, replace = set(), Path.replace

    def checked_replace(source, target):
        assert (source.stat().st_ino, 3) in flushed and len(flushed) == len(NEW)
        return replace(source, target)

    monkeypatch.setattr(
        os, "fsync", lambda file: flushed.add((os.fstat(file).st_ino, os.fstat(file).st_size))
    )
    monkeypatch.setattr(Path, "replace", checked_replace)
    write_folder(tmp_path / "index", NEW)
    assert contents(tmp_path) == OLD | NEW
