import csv
import json
import shutil
import signal
import subprocess
import sys
import time
from dataclasses import dataclass

import numpy as np
import psutil
import pytest

import splatpack
from splatpack.bench import Row
from splatpack.bench import sweep as sweep_module
from splatpack.bench.output.folder import SweepFolder
from splatpack.cli.main import run
from splatpack.codec import Codec, Stage, register_stage, registry
from splatpack.errors import OptionError, OutputError
from splatpack.render.camera_files import save_cameras
from tests.support import random_splats

ODD_NAME = "=<script>alert($x$)</script>"
COPY = "import sys, shutil; shutil.copy(*sys.argv[1:3])"
CAMERAS = [splatpack.Camera.look_at(eye, (0, 0, 0), size=(96, 64)) for eye in [(0, 0, -3), (3, 0, 1)]]


def python(code):
    return ["{python}", "-S", "-c", code, "{input}", "{output}"]


def outside(encode=COPY, decode=COPY, **more):
    return {"encode": python(encode), "decode": python(decode), **more}


@pytest.fixture(scope="module")
def ply(tmp_path_factory):
    path = tmp_path_factory.mktemp("scène with spaces") / "cube.ply"
    scene = random_splats(600, 1)
    splatpack.write(path, scene.replace(log_scales=scene.log_scales + 1.5))
    return path


@pytest.fixture(scope="module")
def swept(ply, tmp_path_factory):
    out = tmp_path_factory.mktemp("sweep")
    codecs = {
        "ranges": {
            "preset": "lossless",
            "stages": {"colour": {"id": "range", "bits": "{b}"}},
            "sweep": {"b": [2, 6]},
        },
        ODD_NAME: outside(f"{COPY}; held = bytearray(b'x') * 80_000_000"),
        "crashes": outside("raise ValueError('<b>no luck</b>')"),
        "hangs": outside("import time; time.sleep(60)", timeout=0.3),
        "silent": outside("pass"),
        "garbles": outside(decode="import sys; open(sys.argv[2], 'w').write('nonsense')"),
        "unposed": {"compress": {"cameras": True}},
        "absent": {"encode": "no-such-program {input} {output}"},
    }
    points = [{"codec": "paper", "size": 20000, "psnr": 35.0}]
    options = {"only": [*codecs], "cameras": CAMERAS, "points": points, "anchor": "ranges", "keep": True}
    report = splatpack.bench(ply, out, codecs=codecs, **options)
    return report, out, {f"{row.codec} {row.setting}".strip(): row for row in report.rows}


def test_a_row_has_the_figures_of_compare(ply, swept):
    _, out, rows = swept
    row, [file] = rows["ranges b=2"], (out / "files/cube_ranges_b=2").iterdir()
    comparison = splatpack.compare(ply, file, CAMERAS)
    assert (row.psnr, row.ssim, row.worst_psnr) == (comparison.psnr, comparison.ssim, comparison.worst.psnr)
    assert row.size == file.stat().st_size and row.count == 600 and row.psnr < rows["ranges b=6"].psnr
    assert sum(row.bits.values()) == pytest.approx(row.bits_per_splat) and 5 < row.bits["colour"] < 8
    assert row.encode_seconds > 0 and row.decode_seconds > 0


def test_an_outside_codec_is_charged_its_own_memory(ply, swept):
    row = swept[2][ODD_NAME]
    assert (row.size, row.psnr) == (ply.stat().st_size, np.inf)
    assert row.decode_memory < 40e6 and 80e6 < row.encode_memory < 130e6


@pytest.mark.parametrize(
    ("codec", "status", "message"),
    [
        ("crashes", "failed", "encode: exit status 1: ValueError: <b>no luck</b>"),
        ("hangs", "timeout", "encode: stopped after 0.3 s"),
        ("silent", "failed", "wrote nothing"),
        ("garbles", "failed", "decoded/scene.ply: "),
        ("unposed", "failed", "needs --train-cameras"),
        ("absent", "failed", "'no-such-program' was not found"),
    ],
)
def test_a_codec_that_fails_gets_a_row(swept, codec, status, message):
    row = swept[2][codec]
    assert row.status == status and message in row.message and row.psnr is None


def test_the_files_agree_with_the_report(swept):
    report, out, rows = swept
    saved = json.loads((out / "results.json").read_text(), parse_constant=pytest.fail)
    lines = list(csv.DictReader((out / "results.csv").read_text().splitlines()))
    assert [row["size"] for row in saved["rows"]] == [row.size for row in report.rows]
    assert float(lines[0]["psnr"]) == report.rows[0].psnr and lines[2]["codec"] == f"'{ODD_NAME}"
    assert float(lines[0]["bits_colour"]) == report.rows[0].bits["colour"]
    [paper] = [rate for rate in saved["bd_rates"] if rate["codec"] == "paper"]
    assert paper["percent"] < 0 and paper["low"] == 35 and rows["paper"].bits_per_splat == 8 * 20000 / 600
    assert (out / "cube-psnr.png").read_bytes().startswith(b"\x89PNG") and (out / "cube-ssim.svg").exists()
    assert "<script>" not in report._repr_html_()


def test_the_page_works_in_a_browser(swept):
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium")
    trouble, requests = [], []
    with playwright.sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=chromium).new_page()
        for event in ("pageerror", "console", "dialog"):
            page.on(event, lambda what: trouble.append(what))
        page.on("request", lambda request: requests.append(request.url))
        page.goto((swept[1] / "report.html").as_uri())
        pixels = "document.querySelector('canvas').getContext('2d').getImageData(0, 0, 96, 64).data"
        lit = f"{pixels}.some((value, i) => i % 4 < 3 && value)"
        assert eventually(lambda: page.evaluate(lit))
        slider, shots = page.locator(".slider"), []
        for x in (4, 92):
            slider.click(position={"x": x, "y": 5})
            assert abs(float(page.input_value("input[type=range]")) - x) < 10
            shots.append(slider.screenshot())
        assert shots[0] != shots[1]
        page.check(".errors")
        page.select_option(".pick-right", index=2)
        assert eventually(lambda: not page.evaluate(lit))
        page.select_option(".pick-right", index=0)
        assert eventually(lambda: page.evaluate(lit))
        page.select_option(".pick-right", index=1)
        page.goto("about:blank")
        page.go_back()
        page.set_viewport_size({"width": 390, "height": 700})
        assert page.evaluate("document.querySelector('.pick-right').selectedIndex") == 0
        assert eventually(lambda: page.evaluate("document.querySelector('.plot').naturalWidth") < 450)
        assert ODD_NAME in page.inner_text("body") and "<b>no luck</b>" in page.inner_text("body")
    assert not trouble and len({url for url in requests if not url.startswith("data:")}) == 1


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)
    return condition()


ENCODER = """
import os, shutil, sys, time
with open("calls", "a") as calls:
    print(sys.argv[1], os.getpid(), file=calls)
time.sleep(60 * (sys.argv[1] == "2" and os.path.exists("stall")))
shutil.copy(*sys.argv[2:])
"""
RESUMED = """
[codecs.copy]
ending = ".ply"
encode = "{python} -S encoder.py {n} {input} {output}"
decode = ["{python}", "-S", "-c", "import sys, shutil; shutil.copy(*sys.argv[1:])", "{input}", "{output}"]
sweep = { n = [1, 2] }
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
def test_a_killed_sweep_resumes_and_changed_code_is_measured_again(ply, tmp_path, capsys):
    for name, text in {"encoder.py": ENCODER, "c.toml": RESUMED, "stall": "", "calls": ""}.items():
        (tmp_path / name).write_text(text)
    save_cameras(tmp_path / "cameras.json", CAMERAS)
    arguments = ["bench", ply, "--out", tmp_path / "out", "--codecs", tmp_path / "c.toml", "--only", "copy"]
    arguments = [*map(str, arguments), "--cameras", str(tmp_path / "cameras.json"), "--json"]

    def calls():
        return (tmp_path / "calls").read_text().split()

    with subprocess.Popen([sys.executable, "-m", "splatpack", *arguments, "-q"]) as sweep:
        stalled = eventually(lambda: len(calls()) == 4)
        second_status = run(arguments)
        sweep.send_signal(signal.SIGKILL)
    assert stalled and second_status == 1 and "another sweep" in capsys.readouterr().err

    def encoder_is_gone():
        try:
            return psutil.Process(int(calls()[3])).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    assert eventually(encoder_is_gone, 10)
    (tmp_path / "stall").unlink()
    assert run(arguments) == 0 and calls()[::2] == ["1", "2", "2"]
    assert [row["status"] for row in json.loads(capsys.readouterr().out)["rows"]] == ["ok", "ok"]
    (tmp_path / "encoder.py").write_text(ENCODER + "# edited\n")
    assert run(arguments) == 0 and calls()[6::2] == ["1", "2"]


def test_a_stage_defined_in_this_process_is_swept_and_its_edits_are_seen(ply, tmp_path, monkeypatch):
    monkeypatch.setattr(registry, "_registered", {})

    def sweep(levels):
        @register_stage
        @dataclass
        class Rounded(Stage):
            id = "rounded"

            def encode(self, block):
                return {"q": np.rint(self.values(block) * levels).astype(np.int8)}

            def decode(self, columns, count):
                return columns["q"] / levels

        codecs = {"mine": Codec.preset("lossless").using(colour=Rounded())}
        return splatpack.bench({"cube": splatpack.read(ply)}, tmp_path, codecs=codecs, only="mine", views=1)

    coarse, again, fine = sweep(1), sweep(1), sweep(8)
    assert "Reused 1" in again.notes[0] and again.rows[0].psnr == coarse.rows[0].psnr
    assert fine.rows[0].psnr > coarse.rows[0].psnr + 10


def test_only_training_cameras_reach_a_codec_and_test_cameras_among_them_are_withheld(ply, tmp_path):
    count_them = "import json, sys; sys.exit(f'error: {len(json.load(open(sys.argv[3])))} cameras')"
    codecs = {"nosy": {"encode": [*python(count_them), "{cameras}"]}}
    report = splatpack.bench(
        ply, tmp_path, codecs=codecs, only="nosy", cameras=CAMERAS[:1], train_cameras=CAMERAS
    )
    assert report.failed and report.rows[0].message.endswith("1 cameras")
    assert "1 of the training cameras are test cameras" in report.notes[0]


def test_a_hint_for_one_codec_is_not_charged_to_the_others(ply, tmp_path):
    scene = splatpack.read(ply).replace(extras={"worth": np.linspace(0, 1, 600)})
    weighted = Codec.preset("half").using(sh={"id": "codebook", "sizes": [8], "weighted": "worth"})
    codecs = {"copy": outside(), "weighted": weighted}
    copy, row = splatpack.bench(scene, tmp_path, codecs=codecs, only=[*codecs], cameras=CAMERAS).rows
    assert copy.size == ply.stat().st_size and row.status == "ok" and "extras" not in row.bits


def test_default_qualities_grow_until_there_is_a_bd_rate(ply, tmp_path, monkeypatch):
    def measure(trial, conditions, *_):
        psnr = trial.options.get("quality", 26) + 1
        row = Row(scene="cube", codec=trial.codec, setting=trial.setting, size=int(100 * psnr), psnr=psnr)
        return row, None

    monkeypatch.setattr(sweep_module, "measure", measure)
    monkeypatch.setattr(SweepFolder, "publish", lambda *_: None)
    options = {"only": ["spk-adaptive", "splat"], "anchor": "splat", "cameras": CAMERAS}
    report = splatpack.bench(ply, tmp_path, **options)
    assert [row.psnr for row in report.rows] == [27, 31, 35, 39, 43, 47, 27]
    assert report.mean_bd_rates == pytest.approx({"spk-adaptive": 0}, abs=1e-6)
    chosen = splatpack.bench(ply, tmp_path, qualities=[34, 38], **options)
    assert len(chosen.rows) == 3 and chosen.left_out == {"spk-adaptive": ["cube"]}


def test_a_users_file_is_replaced_only_with_force(ply, tmp_path):
    def sweep(scene="cube", **options):
        options |= {"only": "copy", "cameras": CAMERAS, "keep": True}
        return splatpack.bench({scene: ply}, tmp_path, codecs={"copy": outside()}, **options)

    sweep()
    for name in ("other-psnr.png", "files/other_copy/notes.txt", "table-means.tex"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("mine")
        with pytest.raises(OutputError, match=f"{name.removesuffix('/notes.txt')[-10:]}: already exists"):
            sweep("other")
        assert (tmp_path / name).read_text() == "mine"
        shutil.rmtree(tmp_path / "files/other_copy", ignore_errors=True)
        (tmp_path / "other-psnr.png").unlink(missing_ok=True)
    sweep(force=True)
    assert "tabular" in (tmp_path / "table-means.tex").read_text()


def test_mistakes_are_refused_before_any_work(ply, tmp_path):
    (tmp_path / "results.csv").write_text("mine")
    with pytest.raises(OutputError, match="already exists"):
        splatpack.bench(ply, tmp_path)
    with pytest.raises(OptionError, match="anchor"):
        splatpack.bench(ply, tmp_path / "a", anchor="nonesuch")
    with pytest.raises(OptionError, match="already a codec"):
        splatpack.bench(ply, tmp_path / "a", codecs={"sog": outside()})
    assert [path.name for path in tmp_path.iterdir()] == ["results.csv"]


def test_without_cameras_a_row_has_the_weakest_part_of_compare(ply, tmp_path):
    options = {"codecs": {"halved": lambda scene: scene[::2]}, "only": "halved", "views": 2}
    [row] = splatpack.bench(ply, tmp_path, **options).rows
    comparison = splatpack.compare(ply, splatpack.read(ply)[::2], views=2)
    assert (row.worst_psnr, row.worst_view) == (comparison.worst_psnr, comparison.worst_view)
    [line] = csv.DictReader((tmp_path / "results.csv").read_text().splitlines())
    assert [float(line[f"worst_eye_{axis}"]) for axis in "xyz"] == row.worst_view["eye"]


def test_without_sog_the_anchor_is_the_first_codec_that_has_a_curve():
    assert sweep_module._anchor(None, ["ply", "mine", "mine", "spz", "spz"]) == "mine"
    assert sweep_module._anchor(None, ["ply", "splat"]) == "ply"
