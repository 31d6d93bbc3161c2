"""Checkpoints laid out as each trainer saves them. No real one was at hand."""

import os
import sys
import zipfile

import numpy as np
import pytest
from scipy.special import expit

import splatpack
from splatpack.errors import FormatError
from splatpack.scene import SH_C0
from tests.support import random_splats, run_cli, same_splats

SCENE = random_splats(20_000, 1)


@pytest.fixture
def torch():
    return pytest.importorskip("torch", reason="needs the torch extra")


def tensors(torch, scene=SCENE):
    arrays = scene.to_arrays(activated=False)
    return {name: torch.nn.Parameter(torch.from_numpy(array)) for name, array in arrays.items()}


def gsplat(torch, scene=SCENE, **more):
    return {"step": 6999, "splats": torch.nn.ParameterDict(tensors(torch, scene)).state_dict() | more}


def nerfstudio(torch, scene=SCENE):
    named = tensors(torch, scene)
    named |= {"features_dc": named.pop("sh0")[:, 0], "features_rest": named.pop("shN")}
    named["opacities"] = named["opacities"][:, None]
    pipeline = {f"_model.gauss_params.{name}": tensor for name, tensor in named.items()}
    pipeline["_model.camera_optimizer.pose_adjustment"] = torch.zeros(30, 6)
    return {"step": 29999, "pipeline": pipeline, "schedulers": {"means": {"_last_lr": [np.float64(1e-6)]}}}


def reference(torch):
    named = tensors(torch)
    values = [named[name] for name in ("means", "sh0", "shN", "scales", "quats")]
    return (1, *values, named["opacities"][:, None], torch.zeros(len(SCENE)), {}, np.float32(5)), 30000


@pytest.mark.parametrize("trainer", [gsplat, nerfstudio, reference])
def test_a_checkpoint_reads_exactly(torch, tmp_path, trainer):
    torch.save(trainer(torch), tmp_path / "a.ckpt")
    assert same_splats(splatpack.read(tmp_path / "a.ckpt"), SCENE)


def test_bfloat16_further_columns_and_ranks(torch, tmp_path):
    content = gsplat(torch, label=torch.arange(len(SCENE)), wide=torch.zeros(len(SCENE), 8))
    content["splats"]["shN"] = rounded = content["splats"]["shN"].bfloat16()
    for rank in (0, 1):
        torch.save(content, tmp_path / f"ckpt_6999_rank{rank}.pt")
    scene = splatpack.read(path := tmp_path / "ckpt_6999_rank0.pt")
    assert np.array_equal(scene.sh_rest, rounded.float().permute(0, 2, 1))
    assert np.array_equal(scene.extras["label"], np.arange(len(SCENE)))
    assert ["wide" in note or "share" in note for note in splatpack.info(path).notes] == [True, True]


def test_splatfacto_without_sh_holds_logits_of_colour(torch, tmp_path):
    torch.save(nerfstudio(torch, scene := random_splats(9, 0)), tmp_path / "a.ckpt")
    assert np.allclose(0.5 + SH_C0 * splatpack.read(tmp_path / "a.ckpt").sh_dc, expit(scene.sh_dc), atol=1e-6)


def test_far_doubles_keep_their_detail(torch, tmp_path):
    means = SCENE.positions.astype(float) + 5e5
    torch.save(gsplat(torch, means=torch.from_numpy(means)), tmp_path / "a.pt")
    scene = splatpack.read(tmp_path / "a.pt")
    assert np.abs(scene.positions + np.array(scene.meta.origin) - means).max() < 1e-6


def test_no_code_from_the_file_runs(torch, tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save(gsplat(torch) | {"config": MakesFolder()}, tmp_path / "a.pt")
    with pytest.raises(FormatError, match=r"mkdir.*would have to run"):
        splatpack.read(tmp_path / "a.pt")
    assert not (tmp_path / "ran").exists()


@pytest.mark.filterwarnings("ignore:.*nested tensors")
def test_what_is_no_scene_is_refused(torch, tmp_path):
    huge = {name: t[:1].expand(10**12, *t.shape[1:]) for name, t in tensors(torch).items()}
    cases = {
        "without Gaussian splats": torch.nn.Linear(2, 2).state_dict(),
        "do not fit 20,000": gsplat(torch, quats=torch.zeros(7, 4)),
        "quats has shape": gsplat(torch, quats=torch.zeros(len(SCENE), 3)),
        "do not fit 1,000,000,000,000": {"splats": huge},
        "no quats": gsplat(torch, quats=torch.nested.nested_tensor([torch.zeros(4)])),
        "app_opt": {"splats": {"means": torch.zeros(2, 3), "features": torch.zeros(2, 32)}},
    }
    for cause, content in cases.items():
        torch.save(content, tmp_path / "a.pt")
        with pytest.raises(FormatError, match=cause):
            splatpack.read(tmp_path / "a.pt")


def test_without_pytorch_one_line_says_how_to_install_it(tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "a.pt", "w") as archive:
        archive.writestr("a/data.pkl", b"")
    monkeypatch.setitem(sys.modules, "torch", None)
    status, _, error = run_cli("info", tmp_path / "a.pt")
    assert status and error.count("\n") == 1 and "pip install torch" in error


def test_an_archive_copies_checkpoints_whole(tmp_path):
    (tmp_path / "run").mkdir()
    splatpack.write(tmp_path / "run/a.ply", SCENE[:9])
    (tmp_path / "run/ckpt.pt").write_bytes(b"optimiser state too")
    flags = "--out-dir", tmp_path / "out", "--preset", "lossless", "--copy-rest"
    assert run_cli("compress", tmp_path / "run", *flags)[0] == 0
    assert [path.read_bytes() for path in (tmp_path / "out").rglob("*.pt")] == [b"optimiser state too"]
