"""What is particular to compressed PLY. An outside PLY parser and plain NumPy stand in for other readers."""

import io
import re

import numpy as np
import plyfile
import pytest
from numpy.lib.recfunctions import repack_fields, structured_to_unstructured
from scipy.spatial import KDTree
from scipy.special import logit

from splatpack.errors import FormatError, OptionError
from splatpack.scene import SH_C0, Splats
from tests.formats.checks import assert_close, assert_same, decode, encode, worked_example
from tests.interop.agreement import matched
from tests.support import random_splats, shared

EXACT = {"position": 0, "scale": 0, "degrees": 1e-3, "colour": 0, "sh": 0, "alpha": 0}


def elements_of(data):
    return {element.name: element.data for element in plyfile.PlyData.read(io.BytesIO(data)).elements}


def file_of(elements, **options):
    file = io.BytesIO()
    described = [plyfile.PlyElement.describe(repack_fields(rows), name) for name, rows in elements.items()]
    plyfile.PlyData(described, **options).write(file)
    return file.getvalue()


def plain_decode(data):
    elements = elements_of(data)
    vertex, count = elements["vertex"], len(elements["vertex"])
    bounds = structured_to_unstructured(elements["chunk"], float)[np.arange(count) // 256]

    def fields(name, shifts, tops):
        return (vertex[name][:, None] >> shifts & tops) / tops

    def mix(t, at):
        return (
            bounds[:, at : at + 3] * (1 - t) + bounds[:, at + 3 : at + 6] * t if at < bounds.shape[1] else t
        )

    three = (fields("packed_rotation", [20, 10, 0], 1023) - 0.5) * 2**0.5
    rotations = np.sqrt(1 - (three**2).sum(axis=1, keepdims=True)).repeat(4, axis=1)
    rotations[np.arange(4) != vertex["packed_rotation"][:, None] >> 30] = three.ravel()
    rgba = fields("packed_color", [24, 16, 8, 0], 255)
    sh = structured_to_unstructured(elements["sh"]) if "sh" in elements else np.empty((count, 0))
    return Splats(
        mix(fields("packed_position", [21, 11, 0], [2047, 1023, 2047]), 0),
        mix(fields("packed_scale", [21, 11, 0], [2047, 1023, 2047]), 6),
        rotations,
        logit(rgba[:, 3]),
        (mix(rgba[:, :3], 12) - 0.5) / SH_C0,
        (8 * ((sh + 0.5) / 256 - 0.5)).reshape(count, 3, sh.shape[1] // 3),
    )


def test_the_worked_example():
    elements = elements_of(encode(worked_example(), "compressed_ply")[0])
    assert elements["vertex"].tolist() == [(0, 0x29037B21, 0, 0xBA)]
    assert elements["sh"].tolist() == [(131, 134, 137, 124, 121, 118, 128, 160, 96)]


@pytest.mark.parametrize("degree", range(4))
def test_the_header_is_the_one_that_the_engine_demands(degree):
    data, _ = encode(random_splats(257, degree), "compressed_ply")
    bounds = "min_x min_y min_z max_x max_y max_z min_scale_x min_scale_y min_scale_z max_scale_x max_scale_y"
    bounds += " max_scale_z min_r min_g min_b max_r max_g max_b"
    columns = 3 * (degree + 1) ** 2 - 3
    lines = ["ply", "format binary_little_endian 1.0", "element chunk 2"]
    lines += [*(f"property float {name}" for name in bounds.split()), "element vertex 257"]
    lines += [f"property uint packed_{name}" for name in ("position", "rotation", "scale", "color")]
    lines += ["element sh 257"] * bool(degree) + [f"property uchar f_rest_{i}" for i in range(columns)]
    header, body = data.split(b"end_header\n")
    assert header.decode().splitlines() == lines
    assert len(body) == 2 * 72 + 257 * (16 + columns)
    assert_close(decode(data), plain_decode(data), **EXACT)


@pytest.mark.parametrize(
    ("name", "count", "degree"),
    [("angel.compressed.ply", 71_377, 0), ("supersplat223-sh.compressed.ply", 64, 3)],
)
def test_samples(name, count, degree):
    data = shared(f"samples/{name}").read_bytes()
    scene = decode(data)
    assert (len(scene), scene.sh_degree) == (count, degree)
    assert_close(scene, plain_decode(data), **EXACT)


def test_chunks_without_colour_bounds():
    elements = elements_of(encode(random_splats(300, 1), "compressed_ply")[0])
    data = file_of(elements | {"chunk": elements["chunk"][list(elements["chunk"].dtype.names[:12])]})
    assert_close(decode(data), plain_decode(data), **EXACT)


@pytest.mark.parametrize("options", [{"byte_order": ">"}, {"text": True}, {}])
def test_a_file_saved_again_by_a_general_ply_tool(options):
    data, _ = encode(random_splats(300, 2), "compressed_ply")
    shuffled = {name: rows[sorted(rows.dtype.names)] for name, rows in reversed(elements_of(data).items())}
    assert_same(decode(file_of(shuffled, **options)), decode(data))


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (b"chunk 2", b"chunk 1", "too few"),
        (b"sh 300", b"sh 299", "299 SH rows"),
        (b"uint packed_scale", b"float packed_scale", "packed_scale"),
        (b"max_g", b"max_q", "max_g"),
        (b"element chunk", b"element lumps", "lacks the chunk"),
    ],
)
def test_elements_that_disagree_are_refused(old, new, cause):
    with pytest.raises(FormatError, match=cause):
        decode(encode(random_splats(300, 1), "compressed_ply")[0].replace(old, new, 1))


def test_sorting_makes_the_steps_finer_and_can_be_turned_off():
    scene = random_splats(20_000, 0)
    kept = decode(encode(scene, "compressed_ply", order="keep")[0])
    ordered = matched(decode(encode(scene, "compressed_ply")[0]), scene)
    errors = [np.abs(each.positions - scene.positions).mean() for each in (ordered, kept)]
    assert 2 * errors[0] < errors[1] < 1e-3
    with pytest.raises(OptionError, match="spatial or keep"):
        encode(scene, "compressed_ply", order="best")


@pytest.mark.parametrize(("discs", "axis"), [(1, 0), (40, 1), (3000, 2)])
def test_flat_axes_stay_flat_among_solid_splats(discs, axis):
    scene = random_splats(6000, 0)
    scene.log_scales[:discs, axis] = -np.inf
    back = matched(plain_decode(encode(scene, "compressed_ply")[0]), scene)
    assert back.log_scales[:discs, axis].max() <= -10
    errors = np.abs(back.log_scales[discs:] - scene.log_scales[discs:])
    assert errors.max() < 0.007
    if discs != 40:  # With few discs or many, one chunk holds both kinds.
        assert np.count_nonzero(errors[:, axis] > 0.0011) < 256


def with_fine_detail(fine, coarse, places):
    """Tiny splats in clusters a tenth of a unit wide, among large ones over 1,200 units."""
    detail, ground = random_splats(fine, 0), random_splats(coarse, 0, seed=1)
    positions = detail.positions / 20 + np.resize(places, (fine, 3))
    return Splats.concatenate(
        [
            detail.replace(positions=positions, log_scales=detail.log_scales / 2 - 4),
            ground.replace(positions=ground.positions * [600, 2, 600], log_scales=ground.log_scales + 3),
        ]
    )


@pytest.mark.parametrize(
    ("fine", "coarse", "places"),
    [(2000, 3000, [500, 2, 300]), (90, 20_000, [-40, 0, 7]), (700, 100, [[-500, 0, 0], [500, 1, 80]])],
)
def test_fine_detail_far_out_stays_within_its_size(fine, coarse, places):
    scene = with_fine_detail(fine, coarse, places)
    data, notes = encode(scene, "compressed_ply")
    ours, theirs = decode(data), plain_decode(data)
    assert "invisible rows" in notes and "more than their size" not in notes
    assert ours.meta == scene.meta
    assert_close(ours[ours.opacities > -10], theirs[theirs.opacities > -10], **EXACT)
    assert len(ours) == len(scene) and len(theirs) <= len(scene) + 6 * 256
    gaps = KDTree(ours.positions).query(scene.positions)[0]
    assert np.count_nonzero(gaps > np.exp(scene.log_scales.max(axis=1))) < 16
    # A tool that edits the splats and keeps the comment must not make us skip the wrong rows.
    assert len(decode(data.replace(b"padding: ", b"padding: 9"))) == len(theirs)


@pytest.mark.parametrize("near", [2000, 2051])
@pytest.mark.parametrize("log_size", [-4, 4])
def test_far_outliers_move_no_near_splat(near, log_size):
    scene = random_splats(near + 6, 0)
    scene.positions[near:], scene.log_scales[near:] = np.vstack([np.eye(3), -np.eye(3)]) * 1e4, log_size
    back = decode(encode(scene, "compressed_ply")[0])
    assert len(back) == len(scene)
    assert KDTree(back.positions).query(scene.positions[:near])[0].max() < 0.002


@pytest.mark.parametrize(("format", "options"), [("sog", {}), ("compressed_ply", {"order": "keep"})])
def test_detail_that_a_format_cannot_hold_is_reported(format, options):
    notes = encode(with_fine_detail(2000, 3000, [500, 2, 300]), format, **options)[1]
    assert re.search(r"move about [\d,]+ splats by more than their size.*\.spk", notes)
