"""One case of each kind of fault that the fuzzer has found."""

import io
import json

import numpy as np
import pytest

import splatpack
from splatpack import Camera, Codec, FormatError, LimitError, Metadata, OptionError
from splatpack.bench.plan.config import read_config
from splatpack.formats.spk.reader import SpkSource
from splatpack.formats.spk.writer import write_spk
from splatpack.runtime.inputs import InputFile
from splatpack.source import MemorySource
from tests.formats.test_gltf import KHR, Model
from tests.fuzz.test_bombs import repeated_block
from tests.support import random_splats

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

CAMERA = Camera.look_at((0, 0, -3), (0, 0, 0), size=(48, 32))


def test_damage_to_a_coarse_level_is_seen_when_the_leaves_are_read():
    file = repeated_block(3, 5, [(-1, 1.0), (0, 0.0), (0, 0.0)])
    file.getbuffer()[int(SpkSource(InputFile(file)).index["offset"][0]) + 10] ^= 1
    with pytest.raises(FormatError, match="block 0 is damaged"):
        splatpack.read(file)
    assert len(splatpack.read(file, partial=True)) == 10


def test_a_codebook_that_overflows_decodes_to_infinities_in_silence():
    scene, file = random_splats(20, 1), io.BytesIO()
    fitted = Codec.preset("chunked").fit(scene)
    tables = [*fitted.tables[:-1], {**fitted.tables[-1], "step0": np.array([3e38], "f4")}]
    write_spk(file, MemorySource(scene).header, fitted.stages, tables, [fitted.encode(scene)])
    assert np.isinf(splatpack.read(file).sh_rest).any()


def test_settings_nested_too_deep_to_show_are_refused():
    scene = random_splats(1, 0).replace(meta=Metadata(settings={"a": json.loads("[" * 40 + "]" * 40)}))
    fitted, file = Codec.preset("half").fit(scene), io.BytesIO()
    write_spk(file, MemorySource(scene).header, fitted.stages, fitted.tables, [])
    with pytest.raises(FormatError, match="nested more than 32 deep"):
        splatpack.info(file)


def test_numbers_that_are_no_characters_in_an_npzs_comments(tmp_path):
    comments = np.array([[65, 0xFFFFFFFF, 66], [67, 0, 0]], "<u4").view("<U3")
    np.savez(tmp_path / "a.npz", comments=comments, **random_splats(4, 0).to_arrays(activated=False))
    assert splatpack.read(tmp_path / "a.npz").meta.comments == ("A\ufffdB", "C")


def test_a_gltf_is_named_for_a_fault_in_an_embedded_buffer(tmp_path):
    model = Model(tmp_path)
    model.primitive["extensions"][KHR]["extensions"] = {
        f"{KHR}_compression_spz_2": {"bufferView": model.view(bytes(20))}
    }
    with pytest.raises(FormatError, match=r"my scene\.gltf: an embedded buffer: is not SPZ"):
        model.read()


def test_a_signalling_nan_in_a_gltf_is_read_in_silence(tmp_path):
    model = Model(tmp_path)
    model.attributes[f"{KHR}:SCALE"] = model.accessor(np.full((40, 3), 0x7F800001, "u4").view("f4"))
    assert np.isnan(model.read().log_scales).all()


def test_an_index_that_names_half_a_character(tmp_path):
    model = Model(tmp_path)
    model.json["buffers"][0]["uri"] = "\ud800.bin"
    with pytest.raises(FormatError, match="not valid text"):
        model.read()


@pytest.mark.parametrize(
    "change", [{"fx": 1e300}, {"fy": 5e-324}, {"shift": (1e39, 0)}, {"background": 1e39}]
)
def test_a_lens_or_a_background_beyond_floats_is_refused(change):
    with pytest.raises(OptionError):
        CAMERA.replace(**change)


def test_a_camera_beyond_floats_sees_nothing():
    assert not splatpack.Renderer(random_splats(20, 1)).render(CAMERA.replace(position=(1e308, 0, 0))).any()


def test_views_are_planned_for_a_scene_that_rounds_to_a_point():
    scene = random_splats(17, 0)
    assert len(splatpack.generate_views(scene.replace(positions=scene.positions + 1e20), 4)) == 4


@pytest.mark.parametrize("name", ["a.spk", "a.sog", "a.compressed.ply"])
def test_one_absurd_colour_is_clipped_and_counted(tmp_path, name):
    scene = random_splats(60, 3)
    scene.sh_rest[3, 1, 14] = -3.4e38
    report = splatpack.compress(scene, tmp_path / name, quality=30, sh_degree=1, cameras=[CAMERA])
    assert "Clipped 1 colour values and log scales to ±1,000." in report.notes
    assert all(np.isfinite(array).all() for array in splatpack.read(tmp_path / name).arrays)


def test_log_scales_at_the_end_of_floats(tmp_path):
    scene = random_splats(20, 1)
    scene.log_scales[...] = 3.4e38
    assert splatpack.write(tmp_path / "a.sog", scene).count == 20
    assert splatpack.decimate(scene, tmp_path / "a.ply", keep=2).count == 2
    assert splatpack.compare(random_splats(20, 1), scene, [CAMERA]).psnr < np.inf


def test_an_origin_at_which_distances_overflow_is_refused(tmp_path):
    scene = random_splats(20, 1).replace(meta=Metadata(origin=(1e300, 0, 0)))
    with pytest.raises(LimitError, match=r"more than 1e\+20 units"):
        splatpack.write(tmp_path / "a.glb", scene)


def test_a_scene_at_the_end_of_floats_is_recentred(tmp_path):
    scene = random_splats(2, 0).replace(positions=np.full((2, 3), 3.4e38))
    splatpack.convert(scene, tmp_path / "a.spk", edits=splatpack.Edits(recentre=True))
    assert not splatpack.read(tmp_path / "a.spk").positions.any()


def test_a_number_of_5000_digits_in_a_toml():
    with pytest.raises(FormatError, match="is not valid TOML"):
        read_config(io.BytesIO(b"a = " + b"9" * 5000))
