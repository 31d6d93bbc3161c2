"""An option is declared once, and means the same on the command line and in Python."""

import re

import numpy as np
import pytest

import splatpack
from splatpack.errors import OptionError
from splatpack.formats.registry import all_formats
from splatpack.runtime.options import keywords_of
from tests.support import random_splats, run_cli

SCENE = random_splats(300, 0)


@pytest.fixture(autouse=True)
def inside(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plain = SCENE.replace(log_scales=np.exp(SCENE.log_scales), opacities=1 / (1 + np.exp(-SCENE.opacities)))
    splatpack.write("activated.ply", plain)
    splatpack.write("a.spk", SCENE)


def flags_in_help(command):
    return set(re.findall(r"^  (?:-\w, )?(--[\w-]+)", run_cli(command, "--help")[1], re.MULTILINE))


@pytest.mark.parametrize("format", all_formats(plugins=False), ids=lambda format: format.name)
def test_a_format_has_the_options_that_it_declares(format):
    assert all(map(format.reads, format.read_options))
    if format.write_options:
        assert set(format.tuned) <= set(format.write_options) <= set(keywords_of(format.writer()))


@pytest.mark.parametrize(
    "line",
    [
        "info activated.ply",
        "convert activated.ply b.ply",
        "decompress activated.ply",
        "compress activated.ply --preset half",
        "decimate activated.ply b.ply --keep 100% --views 0",
        "render activated.ply b.png --size 32",
        "compare activated.ply a.spk --views 1 --width 32",
        "view activated.ply a.spk --export site",
    ],
)
def test_every_command_takes_the_reading_option_that_it_advises(line):
    status, _, err = run_cli(*line.split())
    assert status == 1 and "--activated both" in err
    assert run_cli(*line.split(), "--activated", "both")[0] == 0


@pytest.mark.parametrize(
    "call",
    [
        lambda **options: splatpack.info("activated.ply", **options),
        lambda **options: splatpack.open("activated.ply", **options).close(),
        lambda **options: splatpack.convert("activated.ply", "b.ply", **options),
        lambda **options: splatpack.decompress("activated.ply", **options),
        lambda **options: splatpack.compress("activated.ply", preset="half", **options),
        lambda **options: splatpack.decimate("activated.ply", "b.ply", keep="100%", views=0, **options),
        lambda **options: splatpack.draw("activated.ply", "b.png", **options),
        lambda **options: splatpack.view("activated.ply", export="site", **options),
    ],
)
def test_every_function_takes_the_reading_option_that_it_advises(call):
    with pytest.raises(splatpack.FormatError, match='activated="both"'):
        call()
    call(activated="both", input_format="ply")


def test_a_reading_option_serves_the_inputs_that_have_it():
    assert splatpack.compare("activated.ply", "a.spk", views=1, width=32, activated="both").psnr > 80


def test_a_flags_name_is_a_keyword_too():
    splatpack.write("a.spz", SCENE, spz_version=3)
    turned = splatpack.read("a.spz", input_axes="RUB").positions
    assert splatpack.info("a.spz").details["version"] == 3
    assert np.array_equal(turned, splatpack.read("a.spz", axes="RUB").positions)
    assert np.array_equal(turned, splatpack.read("a.spz").positions * [1, -1, -1])


def test_level_is_the_writers_where_the_writer_has_one():
    splatpack.convert("a.spk", "a.ksplat", level=0)
    assert splatpack.info("a.ksplat").details["level"] == 0
    with pytest.raises(OptionError, match="reading spk has no option 'level'"):
        splatpack.convert("a.spk", "b.ply", level=0)


def test_a_format_of_many_files_gets_a_folder_of_its_own():
    for batch, home in ((), "a.decoded"), (("--out-dir", "out"), "out/a.decoded"):
        assert run_cli("decompress", "a.spk", "--format", "tiles", *batch)[0] == 0
        assert splatpack.info(f"{home}/tileset.json").count == len(SCENE)


def test_help_leaves_out_what_a_command_refuses():
    refused = {"--ksplat-level", "--sh-bits", "--order", "--colour-error"}
    assert refused <= flags_in_help("convert") and not refused & flags_in_help("compress")
    assert {"--spz-version", "--no-merge", "--activated", "--remove-floaters"} <= flags_in_help("compress")
    assert flags_in_help("verify") == {"--quiet", "--json", "--threads", "--memory", "--scratch"}


@pytest.mark.parametrize(
    ("message", "in_python"),
    [
        ("a.spk: exists; use --force to replace it", "a.spk: exists; use force=True to replace it"),
        ("use --sh-degree, or --preset chunked.", 'use `sh_degree`, or preset="chunked".'),
        ("my --best.ply: run `splatpack decompress --partial`", None),
        ("runs/a--b/--c: is empty", None),
    ],
)
def test_python_errors_name_keywords_and_leave_file_names_alone(message, in_python):
    assert str(OptionError(message)) == (in_python or message)
