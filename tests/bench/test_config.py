import io
from pathlib import Path

import numpy as np
import pytest

from splatpack import write
from splatpack.bench import bd_rate
from splatpack.bench.plan.config import PEERS_FILE, read_config
from splatpack.bench.plan.scenes import find_scenes
from splatpack.bench.plan.trials import built_in_trials, choose, for_degree, next_quality
from splatpack.errors import FormatError, OptionError
from splatpack.formats.registry import all_formats
from tests.support import random_splats

CONFIG = """
[codecs.mine]
ending = "bin"
encode = "tool --level {level} 'two words' {input} {output}"
sweep = { level = [1, 2.5] }

[codecs.composed]
stages = { sh = { id = "codebook", sizes = ["{k}", 16] } }
sweep = { k = [64] }

[[points]]
codec = "paper"
size = 1_000
psnr = 40
"""


def test_a_file_saved_on_windows_gives_the_same_trials():
    clean = read_config(io.BytesIO(CONFIG.encode()))
    assert read_config(io.BytesIO(CONFIG.replace("\n", "\r\n").encode("utf-8-sig"))) == clean
    assert read_config(io.BytesIO(CONFIG.replace("tool ", "tool\xa0").encode())) == clean
    first, second, composed = clean.trials
    assert first.encode == ("tool", "--level", "1", "two words", "{input}", "{output}")
    assert (second.setting, second.ending) == ("level=2.5", ".bin")
    assert composed.options["codec"]["stages"][-1]["settings"]["sizes"] == [64, 16]
    assert (clean.points[0].size, clean.points[0].psnr, clean.points[0].status) == (1000, 40, "given")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("ending", "endng", "unknown key 'endng'"),
        (" {output}", "", "must have {input} and {output}"),
        ("{level}", "3", "sweep.level"),
        ("[1, 2.5]", "[]", "sweep.level"),
        ('"bin"', '"../x"', "end of a file name"),
        ('"codebook"', '"nonesuch"', "needs the stage 'nonesuch'"),
        ("stages = {", 'options = { cameras = "x.json" }\nstages = {', "`train_cameras`"),
        ("1_000", '"1 kB"', "size must be a whole number"),
        ("psnr = 40", "psnr = nan", "psnr above 0"),
        ("[[points]]", "[[points", "not valid TOML"),
        (CONFIG, "", r"no \[codecs"),
    ],
)
def test_mistakes_name_the_file_and_the_cause(tmp_path, old, new, message):
    (tmp_path / "c.toml").write_text(CONFIG.replace(old, new))
    with pytest.raises(FormatError, match=f"c.toml: .*{message}"):
        read_config(tmp_path / "c.toml")


def test_the_shipped_file_has_the_three_peers():
    tools = {trial.codec.split("-")[0] for trial in read_config(PEERS_FILE).trials}
    assert tools == {"splat", "gsply", "gaussforge"}


def test_every_format_and_preset_is_swept():
    trials = built_in_trials([40])
    assert {trial.format for trial in trials} == {format.name for format in all_formats() if format.searched}
    assert {t.codec for t in choose(trials, ["spk-*"])} >= {
        "spk-adaptive",
        "spk-chunked",
        "spk-half",
        "spk-lossless",
    }
    assert {t.codec for t in choose(trials, "sog, spk-half")} == {"sog", "spk-half"}
    assert [trial.setting for trial in for_degree(choose(trials, ["sog"]), 0)] == [""]
    with pytest.raises(OptionError, match="no codec matches 'spx'"):
        choose(trials, ["spx"])


def test_cameras_and_refinement_add_curves_beside_the_plain_ones():
    def options(*aids):
        return {t.codec: t.options for t in choose(built_in_trials([40], *aids), ["sog-adaptive*"])}

    assert options(True, True) == {
        "sog-adaptive": {"quality": 40},
        "sog-adaptive+cameras": {"quality": 40, "cameras": True},
        "sog-adaptive+cameras+refine": {"quality": 40, "cameras": True, "refine": True},
    }
    assert list(options(False, True)) == ["sog-adaptive", "sog-adaptive+refine"]


def test_the_file_of_the_readme_plot_is_valid():
    trials = read_config(Path(__file__).parents[2] / "benchmarks/rate-distortion.toml").trials
    assert trials and all(" " in trial.codec for trial in trials)


def test_scenes_of_one_name_are_told_apart_by_their_folders(tmp_path):
    paths = [
        tmp_path / name for name in ("a/out/point_cloud.ply", "b/out/point_cloud.ply", "c.compressed.ply")
    ]
    for path in paths:
        write(path, random_splats(2), "ply")
    assert [scene.name for scene in find_scenes(paths)] == ["a", "b", "c"]


def curve(psnrs, factor=1.0, slope=0.1):
    return [(factor * 1e6 * np.exp(slope * (psnr - 40)), psnr) for psnr in psnrs]


def test_bd_rate_is_the_mean_gap_where_both_curves_reach():
    anchor = curve([30, 35, 40, 45])
    gap = bd_rate(anchor, [*curve([33, 41, 50], 0.5), (9e9, 31), (9e9, np.inf)])
    assert (gap.percent, gap.low, gap.high) == pytest.approx((-50, 33, 45))
    assert bd_rate(anchor, curve([30, 40], slope=0.2)).percent == pytest.approx(100 * np.expm1(-0.5))
    assert bd_rate(anchor, curve([37], 3)).percent == pytest.approx(200)
    assert bd_rate(curve([37], 2), anchor).percent == pytest.approx(-50)
    assert bd_rate(anchor, curve([46, 50])) is None and bd_rate([], anchor) is None


@pytest.mark.parametrize(
    ("anchor", "limit", "added"),
    [
        ([36, 44], 99, []),
        ([31, 33, 35.5], 99, [30]),
        ([24], 99, [30, 26, 22]),
        ([53, np.inf], 99, [50, 54]),
        ([60], 50, [50, 54]),
        ([np.inf], 99, []),
    ],
)
def test_an_adaptive_sweep_is_extended_until_it_overlaps_the_anchor(anchor, limit, added):
    measured = {quality: quality + 1.0 for quality in (34, 38, 42, 46)}
    while (quality := next_quality(measured, anchor)) is not None:
        measured[quality] = min(quality + 1.0, limit)
    assert list(measured)[4:] == added
