import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from scipy.special import expit

import splatpack
from splatpack import Edits, Metadata
from splatpack.edit import transform
from splatpack.errors import FormatError
from splatpack.scene import Splats
from tests.support import PEERS, covariances_of, random_splats, run_cli

Usd = pytest.importorskip("pxr.Usd", reason="needs usd-core")
UsdGeom = pytest.importorskip("pxr.UsdGeom")

SCENE = random_splats(40, 2)
SH = "radiance:sphericalHarmonicsCoefficients"
FIELD = 'def ParticleField3DGaussianSplat "a" { point3f[] positions = [(1, 2, 3)]\n%s\n}\n'


def assert_same_look(found, wanted, atol=1e-5):
    world = [scene.positions + np.array(scene.meta.origin) for scene in (found, wanted)]
    np.testing.assert_allclose(*world, rtol=0, atol=atol)
    np.testing.assert_allclose(covariances_of(found), covariances_of(wanted), atol=atol / 10)
    np.testing.assert_allclose(expit(found.opacities), expit(wanted.opacities), atol=atol)
    np.testing.assert_allclose(found.sh_dc, wanted.sh_dc, atol=atol)
    np.testing.assert_allclose(found.sh_rest, wanted.sh_rest, atol=atol)


@pytest.mark.parametrize(("ending", "degree"), [("usdz", 3), ("usdc", 4), ("usda", 0)])
def test_a_round_trip_keeps_the_scene_and_its_metadata(tmp_path, ending, degree):
    meta = Metadata("antialiased", ("a comment",), None, (5e5, 4e6 + 0.25, 30.0), "EPSG:32633", {}, 0.3)
    scene = random_splats(40, degree).replace(meta=meta)
    report = splatpack.write(path := tmp_path / f"a.{ending}", scene)
    assert report.size == path.stat().st_size
    assert_same_look(back := splatpack.read(path), scene)
    assert back.meta == meta
    assert [each.name for each in tmp_path.iterdir()] == [path.name]


@pytest.mark.parametrize("axes", [None, "blender", "unity"])
def test_usd_finds_each_value_in_its_place_and_the_scene_upright(tmp_path, axes):
    splatpack.convert(SCENE, tmp_path / "a.usdz", edits=Edits(axes=axes))
    stage = Usd.Stage.Open(str(tmp_path / "a.usdz"))
    prim = stage.GetDefaultPrim()
    assert (prim.GetTypeName(), UsdGeom.GetStageUpAxis(stage)) == ("ParticleField3DGaussianSplat", "Y")
    world = np.array(UsdGeom.Xformable(prim).ComputeLocalToWorldTransform(0))[:3, :3]
    positions = np.array(prim.GetAttribute("positions").Get())
    np.testing.assert_allclose(positions @ world, SCENE.positions * [1, -1, -1], atol=1e-6)
    low, high = np.array(prim.GetAttribute("extent").Get())
    assert (low < positions).all() and (positions < high).all()
    turns = [[turn.GetReal(), *turn.GetImaginary()] for turn in prim.GetAttribute("orientations").Get()]
    sh = np.array(prim.GetAttribute(SH).Get()).reshape(40, 9, 3)
    scales, opacities = (np.array(prim.GetAttribute(name).Get()) for name in ("scales", "opacities"))
    arrays = {"means": positions, "quats": turns, "scales": scales, "opacities": opacities, "colors": sh}
    assert_same_look(Splats.from_arrays(**arrays, activated=True), SCENE)
    with zipfile.ZipFile(tmp_path / "a.usdz") as archive:
        assert archive.infolist()[0].compress_type == zipfile.ZIP_STORED
    assert (tmp_path / "a.usdz").read_bytes().index(b"PXR-USDC") == 64


def test_references_transforms_units_and_halves(tmp_path):
    (tmp_path / "parts").mkdir()
    splatpack.write(tmp_path / "parts/scene.usdc", SCENE)
    (tmp_path / "a.usda").write_text(
        """#usda 1.0
        (upAxis = "Z"; metersPerUnit = 0.5)
        def Xform "world" {
            double3 xformOp:translate = (2, 4, 6)
            uniform token[] xformOpOrder = ["xformOp:translate"]
            def "shown" (references = @./parts/scene.usdc@; instanceable = true) {}
            def "hidden" (references = @./parts/scene.usdc@) { token visibility = "invisible"; }
            def Cube "floor" {}
        }
        def ParticleField3DGaussianSplat "small" {
            point3h[] positionsh = [(2, 4, 6)]
            half[] opacitiesh = [0.5]
        }
        """
    )
    report = splatpack.convert(tmp_path / "a.usda", tmp_path / "a.ply")
    assert "Skipped prims of type Cube." in report.notes
    back = splatpack.read(tmp_path / "a.ply")
    assert_same_look(back[:40], transform(SCENE, [[0.5, 0, 0, 1], [0, 0, 0.5, -3], [0, -0.5, 0, 2]]))
    assert back.positions[40:].tolist() == [[1, -3, 2]] and back.opacities[40] == 0


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ('def Cube "a" {}', "without Gaussian splats"),
        ('def "a" (references = @../secret.usda@) {}', "not a USD layer inside its folder"),
        ("(subLayers = [@/secret.usda@])", "not a USD layer inside its folder"),
        (FIELD % f"float3[] {SH} = [(0, 0, 0)]", "enough numbers"),
        (FIELD[:50], "cut short"),
        ("caf\xe9", "not UTF-8"),
    ],
)
def test_a_bad_stage_gets_one_line(tmp_path, body, cause):
    (tmp_path / "secret.usda").write_text("#usda 1.0\n" + FIELD % "")
    (tmp_path / "in").mkdir()
    (tmp_path / "in/a.usda").write_text("#usda 1.0\n" + body, "latin-1")
    with pytest.raises(FormatError, match=rf"^\S*a\.usda: [^\n]*{cause}[^\n]*$"):
        splatpack.read(tmp_path / "in/a.usda")


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux limits the memory of USD's process")
def test_a_damaged_count_takes_little_memory():
    """The fuzzer made this file from one of ours. Without a limit, USD fills the memory for minutes."""
    with pytest.raises(FormatError, match="damaged"):
        splatpack.read(Path(__file__).with_name("huge-count.usdc"))


def test_without_the_extra_one_line_says_how_to_install_it(tmp_path, monkeypatch):
    splatpack.write(tmp_path / "a.usdc", SCENE)
    splatpack.write(tmp_path / "a.ply", SCENE)
    monkeypatch.setattr("splatpack.formats.usd.format.find_spec", lambda name: None)
    for arguments in (("a.usdc", "b.ply"), ("a.ply", "b.usdz")):
        status, _, error = run_cli("convert", *(tmp_path / name for name in arguments))
        assert status and error.count("\n") == 1 and "pip install usd-core" in error


def test_against_usd_convert_gsplat(tmp_path):
    tool = shutil.which("usd-convert-gsplat") or shutil.which("usd-convert-gsplat", path=PEERS / "venv/bin")
    if tool is None:
        pytest.skip("needs NVIDIA's converter on the PATH: pip install usd-convert-gsplat")
    splatpack.write(tmp_path / "a.ply", scene := random_splats(40, 3))
    subprocess.run([tool, "-i", tmp_path / "a.ply", "-o", tmp_path / "theirs.usdz"], check=True)
    assert_same_look(splatpack.read(tmp_path / "theirs.usdz"), scene)
    splatpack.write(tmp_path / "ours.usdz", scene)
    stages = [Usd.Stage.Open(str(tmp_path / f"{who}.usdz")) for who in ("ours", "theirs")]
    for name in ("positions", "orientations", "scales", "opacities", SH, "radiance:sphericalHarmonicsDegree"):
        ours, theirs = (stage.GetDefaultPrim().GetAttribute(name) for stage in stages)
        np.testing.assert_allclose(np.array(ours.Get()), np.array(theirs.Get()), atol=1e-6)
        assert ours.GetMetadata("elementSize") == theirs.GetMetadata("elementSize")
