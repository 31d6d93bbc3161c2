import io
import sys
import threading
from functools import partial

import numpy as np
import pytest

import splatpack
from splatpack.bench.output.folder import SweepFolder
from splatpack.bench.plan.config import entry_trials
from splatpack.bench.plan.trials import built_in_trials
from splatpack.errors import OptionError
from tests.render.reference import visible_splats

SCENE = visible_splats(400, 1)
TEST, TRAINING = (splatpack.Camera.look_at(eye, (0, 0, 0), size=(48, 32)) for eye in [(0, 0, -3), (3, 0, 1)])


@pytest.fixture
def sweep(tmp_path, monkeypatch):
    monkeypatch.setattr(SweepFolder, "publish", lambda *_: None)  # Plots are slow, and tested elsewhere.
    options = {"cameras": [TEST], "train_cameras": [TRAINING, TEST]}
    return lambda **codecs: splatpack.bench(SCENE, tmp_path / "out", codecs=codecs, only=[*codecs], **options)


def test_a_function_alone_and_in_front_of_a_codec(sweep, tmp_path):
    def prune(scene, keep, cameras):
        with open(tmp_path / "calls", "a") as calls:
            print(keep, *(camera.position[0] for camera in cameras), file=calls)
        return scene[:keep]

    def encode(scene, step):
        splatpack.write(file := io.BytesIO(), scene.replace(sh_dc=np.rint(scene.sh_dc / step) * step), "ply")
        return file.getvalue()

    pair = {"encode": encode, "decode": lambda data: splatpack.read(data)}
    alone, fine, coarse = sweep(
        alone=partial(prune, keep=300),
        both={"function": prune, "sweep": {"keep": [400]}, "codec": pair | {"sweep": {"step": [0.01, 1]}}},
    ).rows
    assert (alone.count, alone.psnr) == (300, splatpack.compare(SCENE, SCENE[:300], TEST).psnr)
    assert alone.ratio == pytest.approx(4 / 3, rel=0.02) and not alone.outside
    assert (fine.setting, fine.count) == ("keep=400 step=0.01", 400) and fine.psnr > coarse.psnr + 20
    assert (tmp_path / "calls").read_text().splitlines() == ["300 3.0", "400 3.0"]


def test_a_row_is_measured_again_when_a_default_or_an_imported_module_changes(sweep, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path, str(tmp_path)])

    def count(default, in_module):
        def prune(scene, keep=default):
            import my_idea

            return scene[: keep + my_idea.MORE]

        (tmp_path / "my_idea.py").write_text(f"MORE = {in_module}")
        copy = [
            "{python}",
            "-S",
            "-c",
            "import sys, shutil; shutil.copy(*sys.argv[1:])",
            "{input}",
            "{output}",
        ]
        report = sweep(mine={"function": prune, "encode": copy, "decode": copy})
        return report.rows[0].count, "Reused" in report.notes[-1]

    assert [count(100, 0), count(100, 0)] == [(100, False), (100, True)]
    assert [count(200, 0), count(200, 10)] == [(200, False), (210, False)]


def test_a_function_can_give_compress_its_weights(sweep):
    weights = np.where(np.arange(len(SCENE)) < 100, 30, 1).astype(np.float32)
    entry = {
        "function": lambda scene: scene.replace(extras={"worth": weights}),
        "compress": {"weights": "worth"},
    }
    [row] = sweep(mine=entry).rows
    weighted, plain = (splatpack.compress(SCENE, io.BytesIO(), weights=w).size for w in (weights, None))
    assert row.size == weighted != plain


def test_a_function_that_fails_gets_a_row(sweep):
    raises, misnamed = sweep(raises=lambda scene: 1 / 0, misnamed=lambda scene: b"bytes").rows
    assert raises.status == "failed" and "ZeroDivisionError" in raises.message
    assert "returned bytes" in misnamed.message and "(encode, decode)" in misnamed.message


@pytest.mark.parametrize(
    ("entry", "settings", "format"),
    [
        ({"codec": "sog-adaptive"}, ["quality=30", "quality=40"], "sog"),
        ({"codec": splatpack.Codec.preset("half"), "sweep": {"keep": [1, 2]}}, ["keep=1", "keep=2"], "spk"),
        ({"compress": {"quality": "{q}"}, "sweep": {"keep": [1], "q": [35]}}, ["keep=1 q=35"], "spk"),
        ({"format": "spz"}, [""], "spz"),
    ],
)
def test_any_codec_may_follow_a_function(entry, settings, format):
    entry = {"function": lambda scene, keep=0: scene, **entry}
    trials = entry_trials("mine", entry, known=built_in_trials([30, 40]))
    assert [(trial.codec, trial.setting, trial.format) for trial in trials] == [
        ("mine", setting, format) for setting in settings
    ]
    assert all(call.settings.keys() <= {"keep"} for trial in trials for call in trial.before)


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"function": "prune"}, "must be a Python function"),
        ({"function": len, "codec": "nonesuch"}, "no codec 'nonesuch'"),
        ({"function": len, "codec": "sog", "format": "spz"}, "either codec or format"),
        ({"function": lambda scene, keep: scene, "sweep": {"kep": [1]}}, "sweep.kep"),
        (partial(print, threading.Lock()), "cannot be sent to another process"),
        (3, "must be a table, a Codec, a function"),
    ],
)
def test_mistakes_are_named(entry, message):
    with pytest.raises(OptionError, match=message):
        entry_trials("mine", entry)
