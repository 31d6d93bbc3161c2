import io
import zipfile

import numpy as np
import pytest

import splatpack
from splatpack.errors import FormatError
from splatpack.scene import ATTRIBUTES, Metadata
from tests.interop.agreement import assert_same
from tests.interop.cases import scene, up_to_degree

SOURCE = scene(2, 50)
OURS = dict(zip(ATTRIBUTES, SOURCE.arrays, strict=True))


def saved(arrays, save=np.savez):
    save(file := io.BytesIO(), **arrays)
    return file


def test_numpy_reads_ours_and_the_metadata_returns(tmp_path):
    meta = Metadata("antialiased", ("a comment",), "RUB", (1e6, 2.5, 0.0), "EPSG:25832")
    extras = {"label": np.arange(50, dtype=np.int16), "../means": np.ones(50, bool), "means": np.ones(50)}
    splatpack.write(tmp_path / "a.npz", SOURCE.replace(extras=extras, meta=meta))
    with np.load(tmp_path / "a.npz") as arrays:
        assert set(arrays) == {*ATTRIBUTES, "label", "extra____means", "extra_means", "comments"}
        for name, array in (OURS | {"label": extras["label"]}).items():
            np.testing.assert_array_equal(arrays[name], array, strict=True)
    assert splatpack.read(tmp_path / "a.npz").meta == meta


LAYOUTS = {
    "ours": OURS,
    "ours in Fortran order": {name: np.asfortranarray(array) for name, array in OURS.items()},
    "gsplat": SOURCE.to_arrays(activated=False),
    "a state dictionary": {f"splats.{name}": a for name, a in SOURCE.to_arrays(activated=False).items()},
    "the trainer": {
        "_xyz": SOURCE.positions,
        "_scaling": SOURCE.log_scales,
        "_rotation": SOURCE.rotations,
        "_opacity": SOURCE.opacities[:, None],
        "_features_dc": SOURCE.sh_dc[:, None],
        "_features_rest": SOURCE.sh_rest.transpose(0, 2, 1),
    },
    "big-endian doubles in Fortran order": {name: np.asfortranarray(a, ">f8") for name, a in OURS.items()},
}


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts_that_people_save(layout, save):
    assert_same(splatpack.read(saved(LAYOUTS[layout], save)), SOURCE)


def test_activated_arrays_are_refused_or_converted():
    arrays = SOURCE.to_arrays(activated=True)
    with pytest.raises(FormatError, match=r"activated=.both"):
        splatpack.read(saved(arrays))
    assert_same(splatpack.read(saved(arrays), activated="both"), SOURCE)
    arrays["colors"] = 0.5 + splatpack.scene.SH_C0 * SOURCE.sh_dc
    assert_same(splatpack.read(saved(arrays), activated="both"), up_to_degree(SOURCE, 0))


def test_other_arrays_become_columns_or_are_left_out_and_never_unpickled():
    others = {
        "features": np.arange(100).reshape(50, 2),
        "step": np.array(30_000),
        "args": np.array([{}] * 50),
    }
    with splatpack.open(saved(OURS | others)) as source:
        assert source.read().extras["features_1"].tolist() == list(range(1, 100, 2))
        assert [note.split("'")[1] for note in source.header.notes] == ["step", "args"]


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"weights": np.zeros(3)}, "no array of positions or means, only weights"),
        (OURS | {"rotations": SOURCE.rotations[:49]}, "rotations .* does not fit 50 splats"),
        (OURS | {"sh_rest": np.zeros((50, 3, 5))}, "sh_rest .* does not fit"),
        (OURS | {"opacities": np.array([{}] * 50)}, "opacities .* does not fit"),
        (OURS | {"means": SOURCE.positions}, "more than one array"),
        ({"positions": SOURCE.positions}, "point cloud"),
    ],
)
def test_wrong_arrays_are_refused(arrays, message):
    with pytest.raises(FormatError, match=message):
        splatpack.read(saved(arrays))


def test_a_flipped_bit_is_caught():
    splatpack.write(file := io.BytesIO(), source := scene(3, 9000), "npz")
    data = bytearray(file.getvalue())
    data[data.index(source.sh_rest[-5].tobytes())] ^= 1
    with pytest.raises(FormatError, match="damaged"):
        splatpack.read(io.BytesIO(data))


def test_a_header_that_promises_too_much_is_refused():
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive, archive.open("means.npy", "w") as member:
        np.lib.format.write_array_header_1_0(
            member, {"descr": "<f4", "fortran_order": False, "shape": (10**12, 3)}
        )
    with pytest.raises(FormatError, match="too short for its shape"):
        splatpack.read(file)


def test_a_zip_bomb_is_refused():
    with pytest.raises(FormatError, match="bomb"):
        splatpack.read(saved({"means": np.zeros((12_000_000, 3), np.float32)}, np.savez_compressed))
