"""Every failure is one line that names its cause, with a non-zero status and no file changed."""

import os

import pytest

import splatpack
from tests.support import random_splats, run_cli

FOREIGN = {
    "empty.ply": b"",
    "lfs.ply": b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n",
    "page.splat": b"<!DOCTYPE html><html><body>Not found</body></html>".ljust(64),
    "photo.spk": b"\x89PNG\r\n\x1a\n" + bytes(50),
    "noise.spk": bytes(range(7, 200)),
    "cameras.json": b'[{"img_name": "a", "fx": 1}]',
}

FAILURES = {
    "info absent.ply": "absent.ply: No such file",
    "info empty.ply": "empty.ply: is empty",
    "info lfs.ply": "lfs.ply: is a Git LFS pointer",
    "info page.splat": "page.splat: is an HTML page",
    "info photo.spk": "photo.spk: is a PNG image",
    "info noise.spk": "noise.spk: does not start like",
    "info cameras.json": "is a list of cameras",
    "info folder": "folder: is a folder with no scene",
    "info nothing://a.ply": "nothing://a.ply: ",
    "info a.ply --level 1": "has no option 'level'",
    "verify a.ply": "a.ply: ",
    "convert cut.ply new.spk": "cut.ply: ",
    "convert a.ply old.spk": "old.spk: already exists; use --force",
    "convert a.ply a.ply --force": "a.ply: is also the input",
    "convert a.ply folder/../a.ply --force": "is also the input",
    "convert a.ply twin.ply --force": "twin.ply: is also the input",
    "convert a.ply old.spk a.ply --force": "a.ply: is also the input",
    "convert a.ply folder --format ply": "folder: is a folder",
    "convert a.ply a.ply/b.ply": "a.ply/b.ply: cannot be written",
    "convert a.ply new.doc": "new.doc: the name does not tell the format",
    "convert a.ply new.ply --format doc": "no format named 'doc'",
    "convert a.ply new.ply --spz-version 3": "--spz-version is for spz output",
    "convert a.ply new.ply --write-option colour=3": "has no option 'colour'",
    "convert a.ply new.ply --write-option force=true": "has no option 'force'",
    "convert a.ply new.ply --read-option location=b": "has no option 'location'",
    "convert a.ply new.ply --rotate 90,x": "--rotate takes numbers",
    "convert a.ply": "convert takes IN... OUT",
    "compress old.spk --force": "old.spk: is also the input",
    "compress a.ply new.splat": "use convert",
    "compress a.ply b.ply c.ply": "needs --out-dir",
    "convert a.ply b.spk --write-option preset=[1]": "takes text for 'preset'",
    "convert a.ply b.spk --read-option format=1": "no format named 1",
    "compress a.ply --max-splats many": "'many' is not a count",
    "compress a.ply --time-limit 0": "--time-limit is a number of seconds",
    "compare a.ply old.spk --level 1": "none of these is read with an option 'level'",
    "compress a.ply --quality nan": "--quality is a PSNR",
    "compress a.ply --quality 0.9": "--quality is a PSNR",
    "compress a.ply --size 2": "give a unit",
    "compress new.spk a.ply": "the input comes first",
    "compress a.ply folder": "--out-dir",
    "convert a.ply --to spz": "as in out.spz",
    "decompress old.spk --copy-rest": "--copy-rest needs --out-dir",
    "verify folder": "no .spk in it",
    "compress a.ply --size big": "'big' is not a size",
    "compress a.ply --preset best": "no preset 'best'",
    "compress a.ply --preset half --quality 40": "--quality needs the adaptive preset",
    "compress a.ply --write-option preset=best": "no preset 'best'",
    "compress a.ply --preset adaptive --write-option codec={}": "a preset or a codec, not both",
    "compress a.ply --sh codebook:many": "codebook",
    "compress a.ply --cameras absent.json": "absent.json: No such file",
    "compress a.ply --threads 0": "threads must be from 1",
    "compress a.ply --memory lots": "'lots' is not a size",
    "compress a.ply --preset chunked --memory 1kB --scratch a.ply": "cannot hold temporary data",
    "decompress old.spk --box 1,2,3": "box",
    "demo --splats 0": "--splats must be at least 1",
}
WRONG_USAGE = {
    "squeeze a.ply": "there is no command 'squeeze'",
    "a.ply new.spz": "a command comes before 'a.ply'",
    "compress a.ply -o new.spk": "the output is the argument after the input",
    "info": "Missing argument",
    "info a.ply --stat": "--stats",
    "compress a.ply --quality high": "--quality",
}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "a.ply", "old.spk":
        splatpack.write(name, random_splats(50, 1))
    for name, data in (FOREIGN | {"cut.ply": (tmp_path / "a.ply").read_bytes()[:-1]}).items():
        (tmp_path / name).write_bytes(data)
    os.link("a.ply", "twin.ply")
    os.mkdir("folder")
    return tmp_path


@pytest.mark.parametrize(("line", "cause"), [*FAILURES.items(), *WRONG_USAGE.items()])
def test_one_line_and_no_change(folder, line, cause):
    def contents():
        return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}

    before = contents()
    status, out, err = run_cli(*line.split())
    assert (status, out) == (2 if line in WRONG_USAGE else 1, "")
    assert err.startswith("splatpack: error: ") and err.count("\n") == 1 and cause in err
    assert contents() == before
