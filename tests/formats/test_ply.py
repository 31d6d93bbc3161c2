"""The trainer PLY: every dialect that is read, and the one that is written."""

import io
from dataclasses import replace

import numpy as np
import plyfile
import pytest
from scipy.special import expit

import splatpack
from splatpack.errors import FormatError
from splatpack.scene import SH_C0, Metadata, Splats
from splatpack.source import PART_ROWS
from tests.formats.checks import assert_same, decode, encode
from tests.support import random_splats, run_cli, shared

SCENE = random_splats(20, 2)
TYPES = {"f4": "float", "f8": "double", "i1": "char", "u1": "uchar", "i2": "short", "u2": "ushort"}
TYPES |= {"i4": "int", "u4": "uint"}


def columns_of(scene=SCENE):
    """The trainer's columns, in its order."""

    def numbered(prefix, array):
        return {f"{prefix}_{i}": column for i, column in enumerate(array.reshape(len(scene), -1).T)}

    return {
        **dict(zip("xyz", scene.positions.T, strict=True)),
        **dict.fromkeys(("nx", "ny", "nz"), np.zeros(len(scene), np.float32)),
        **numbered("f_dc", scene.sh_dc),
        **numbered("f_rest", scene.sh_rest),
        "opacity": scene.opacities,
        **numbered("scale", scene.log_scales),
        **numbered("rot", scene.rotations),
    }


def without(*prefixes, scene=SCENE):
    return {name: column for name, column in columns_of(scene).items() if not name.startswith(prefixes)}


def ply(columns=None, encoding="binary_little_endian", before=("", b""), after=("", b""), edit=str):
    """`before` and `after` are header text and body bytes around the splats. `edit` changes the header."""
    columns = columns or columns_of()
    rows = np.rec.fromarrays(list(columns.values()), names=list(columns))
    properties = "".join(
        f"property {TYPES[column.dtype.str[1:]]} {name}\n" for name, column in columns.items()
    )
    elements = f"{before[0]}element vertex {len(rows)}\n{properties}{after[0]}"
    header = f"ply\nformat {encoding} 1.0\n{elements}end_header\n"
    if encoding == "ascii":
        body = "".join(" ".join(map(repr, row)) + "\n" for row in rows.tolist()).encode()
    else:
        body = rows.astype(rows.dtype.newbyteorder(">" if "big" in encoding else "<")).tobytes()
    return edit(header).encode() + before[1] + body + after[1]


def replacing(old, new):
    return lambda header: header.replace(old, new)


def renamed(rename):
    return ply({rename(name): column for name, column in columns_of().items()})


FACES = "element face 2\nproperty list uchar int vertex_indices\n"
FACE_BYTES = b"\3" + bytes(12) + b"\4" + bytes(16)
DIALECTS = {
    "original": lambda: ply(),
    "ASCII": lambda: ply(encoding="ascii"),
    "ASCII with CRLF, tabs and blank lines": lambda: (
        ply(encoding="ascii").replace(b"\n", b" \r\n\r\n").replace(b" -", b"\t-")
    ),
    "ASCII with no last line end": lambda: ply(encoding="ascii")[:-1],
    "ASCII between other elements": lambda: ply(
        encoding="ascii",
        before=(FACES, b"3 0 1 2\n4 0 1 2 3\n"),
        after=("element a 1\nproperty int b\n", b"7\n"),
    ),
    "big endian": lambda: ply(encoding="binary_big_endian"),
    "CRLF header": lambda: ply(edit=replacing("\n", "\r\n")),
    "byte order mark": lambda: b"\xef\xbb\xbf" + ply(),
    "obj_info and a comment outside ASCII": lambda: ply(before=("obj_info by me\ncomment café 場景\n", b"")),
    "a comment in Latin-1": lambda: ply(before=("comment caf?\n", b"")).replace(b"caf?", b"caf\xe9"),
    "a comment that says end_header": lambda: ply(before=("comment end_header\n", b"")),
    "a long header": lambda: ply(before=("comment padding\n" * 2000, b"")),
    "repeated spaces": lambda: ply(edit=replacing(" ", "   ")),
    "padded count": lambda: ply(edit=replacing("vertex 20", "vertex 0000000020   ")),
    "float32 spelling": lambda: ply(edit=replacing("float", "float32")),
    "doubles": lambda: ply({name: np.float64(column) for name, column in columns_of().items()}),
    "no normals": lambda: ply(without("n")),
    "nxx": lambda: ply(edit=replacing(" nx\n", " nxx\n")),
    "sorted as text": lambda: ply(dict(sorted(columns_of().items()))),
    "reversed": lambda: ply(dict(reversed(columns_of().items()))),
    "CloudCompare's prefix": lambda: renamed(lambda name: name if len(name) < 3 else f"scalar_{name}"),
    "CloudCompare's prefix twice": lambda: renamed(
        lambda name: name if len(name) < 3 else f"scalar_scal_{name}"
    ),
    "upper case": lambda: renamed(str.upper),
    "element before": lambda: ply(before=("element camera 2\nproperty double f\n", bytes(16))),
    "lists before": lambda: ply(before=(FACES, FACE_BYTES)),
    "element after": lambda: ply(after=("element extrinsic 16\nproperty float extrinsic\n", bytes(64))),
    "empty faces": lambda: ply(after=(FACES.replace("2", "0"), b"")),
    "bytes after the body": lambda: ply(after=("", b"\n")),
    "RGB beside f_dc": lambda: ply(columns_of() | dict.fromkeys(("red", "green", "blue"), np.ones(20, "u1"))),
}


@pytest.mark.parametrize("dialect", DIALECTS)
def test_a_dialect_gives_the_same_scene(dialect):
    scene = decode(DIALECTS[dialect]())
    assert_same(scene, SCENE)
    assert_same(decode(encode(scene, "ply")[0]), SCENE)


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_a_body_may_start_with_white_space(ending):
    scene = random_splats(2, 0)
    scene.positions[0, 0] = np.frombuffer(b"\n\r \t", np.float32)[0]
    assert_same(decode(ply(columns_of(scene), edit=replacing("\n", ending))), scene)


@pytest.mark.parametrize("encoding", ["binary_little_endian", "binary_big_endian", "ascii"])
@pytest.mark.parametrize("sized_names", [False, True])
def test_extra_columns_of_every_type_come_back(encoding, sized_names):
    extras = {f"extra{code}": np.arange(20).astype(code) for code in TYPES}

    def edit(header):
        for code, name in TYPES.items() if sized_names else ():
            header = header.replace(f"property {name} ", f"property {np.dtype(code).name} ")
        return header

    scene = decode(encode(decode(ply(extras | columns_of(), encoding, edit=edit)), "ply")[0])
    assert_same(scene, SCENE)
    assert {name: column.dtype for name, column in scene.extras.items()} == {
        k: v.dtype for k, v in extras.items()
    }
    assert all(np.array_equal(column, np.arange(20)) for column in scene.extras.values())


def test_two_scales_are_a_disc_whatever_the_comment():
    scene = decode(ply(without("scale_2"), before=("comment SplatRenderMode: mip\n", b"")))
    for each in (scene, decode(encode(scene, "ply")[0])):
        assert each.meta.mode == "2dgs"
        assert (each.log_scales[:, 2] == -np.inf).all()
        assert np.array_equal(each.log_scales[:, :2], SCENE.log_scales[:, :2])


@pytest.mark.parametrize("columns", [columns_of(), without("opacity")])
def test_linear_opacity_wins_and_is_clamped(columns):
    alpha = np.linspace(0, 1.5, 20, dtype=np.float32)
    assert np.allclose(expit(decode(ply(columns | {"opacity_linear": alpha})).opacities), alpha.clip(0, 1))


@pytest.mark.parametrize(("dtype", "full"), [("u1", 255), ("u2", 65535), ("f4", 1)])
def test_rgb_stands_in_for_f_dc(dtype, full):
    rgb = ((0.5 + SH_C0 * SCENE.sh_dc) * full + 0.5 * (full > 1)).astype(dtype)
    scene = decode(ply(without("f_dc") | dict(zip(("red", "green", "blue"), rgb.T, strict=True))))
    assert np.allclose(scene.sh_dc, SCENE.sh_dc, atol=0.007 if full == 255 else 3e-5)


ALPHAS = np.resize([0, 3, 26, 128, 255], 20)


@pytest.mark.parametrize("name", ["opacity", "opacity_linear", "alpha"])
@pytest.mark.parametrize(
    ("dtype", "factor"),
    [("u1", 1), ("u2", 257), ("u2", 1), ("i2", 1), ("u4", 0x01010101), ("i4", 257), ("i4", 1), ("f4", 1)],
)
def test_whole_opacities_are_alphas(name, dtype, factor):
    scene = decode(ply(without("opacity") | {name: (ALPHAS * factor).astype(dtype)}))
    assert np.allclose(expit(scene.opacities), ALPHAS / 255, atol=1e-6)


def test_whole_opacities_in_other_tables_and_beyond_the_sample(tmp_path):
    scene = random_splats(5000, 0)
    rising = np.linspace(0, 1, 5000) ** 8
    columns = columns_of(scene) | {"opacity": np.rint(rising * 65535).astype("u2")}
    np.savez(tmp_path / "a.npz", **columns)
    assert np.allclose(expit(splatpack.read(tmp_path / "a.npz").opacities), rising, atol=1e-4)
    columns = columns_of() | {"opacity": ALPHAS}
    np.savetxt(tmp_path / "a.csv", np.c_[*columns.values()], "%g", ",", header=",".join(columns), comments="")
    assert np.allclose(expit(splatpack.read(tmp_path / "a.csv").opacities), ALPHAS / 255, atol=1e-6)


def test_whole_logits_stay_logits():
    logits = np.arange(-10, 10, dtype="i2")
    assert np.array_equal(decode(ply(columns_of() | {"opacity": logits})).opacities, logits)


def test_rotations_and_colours_as_bytes():
    units = SCENE.rotations / np.linalg.norm(SCENE.rotations, axis=1, keepdims=True)
    rotations = {f"rot_{i}": np.rint(128 + 127 * units[:, i]).astype("u1") for i in range(4)}
    colours = {f"f_dc_{i}": np.rint(255 * (0.5 + SH_C0 * SCENE.sh_dc[:, i])).astype("u1") for i in range(3)}
    scene = decode(ply(columns_of() | rotations | colours))
    assert np.allclose(scene.rotations, units, atol=0.012)
    assert np.allclose(scene.sh_dc, SCENE.sh_dc, atol=0.007)
    with pytest.raises(FormatError, match="f_rest columns as unsigned"):
        decode(ply(columns_of() | {f"f_rest_{i}": np.full(20, 128, "u1") for i in range(24)}))


@pytest.mark.parametrize(("name", "lacking"), [("scale_0", ()), ("scale", ()), ("scale_0", ("rot",))])
def test_one_scale_is_a_sphere(name, lacking):
    scene = decode(ply(without("scale", *lacking) | {name: SCENE.log_scales[:, 0]}))
    assert scene.meta.mode == "default" and not scene.extras
    assert np.array_equal(scene.log_scales, SCENE.log_scales[:, [0, 0, 0]])
    assert np.array_equal(scene.rotations, [[1, 0, 0, 0]] * 20 if lacking else SCENE.rotations)


def test_blank_rows_and_opacities_of_one_are_counted(tmp_path):
    scene = random_splats(40_000, 0).replace(opacities=np.ones(40_000))
    for array in scene.arrays:
        array[20_000:21_500] = 0
    (tmp_path / "a.ply").write_bytes(ply(columns_of(scene)))
    report = splatpack.convert(tmp_path / "a.ply", tmp_path / "b.ply")
    assert report.count == 40_000
    assert "1,500 of the 40,000 rows hold only zeros" in report.notes[0]
    assert "exactly 1 in 38,500 of the 40,000 rows" in report.notes[1]
    assert "of the first 2,048 rows" in splatpack.info(tmp_path / "a.ply").notes[0]
    assert len(splatpack.info(tmp_path / "a.ply", stats=True, activated="none").notes) == 1


def test_header_lines_come_back_from_a_lossless_file(tmp_path):
    lines = (
        b"obj_info by  me\ncomment caf\xe9 \x85x\ncomment\ncomment   caf\xc3\xa9 \ncomment antialiased 0\n"
    )
    (tmp_path / "a.ply").write_bytes(data := ply().replace(b"element vertex", lines + b"element vertex"))
    splatpack.compress(tmp_path / "a.ply", preset="lossless")
    splatpack.decompress(tmp_path / "a.spk", tmp_path / "b.ply")
    assert (tmp_path / "b.ply").read_bytes() == data
    scene = decode(data)
    assert scene.meta.comments[0].startswith("café") and scene.meta.comments[-1] == "café"
    edited = scene.replace(meta=replace(scene.meta, mode="antialiased", comments=("new",)))
    assert decode(encode(edited, "ply")[0]).meta == Metadata("antialiased", ("", "new"))
    assert b"obj_info" not in encode(scene, "compressed_ply")[0]


def test_stored_header_lines_cannot_add_to_a_header():
    meta = Metadata(ply_lines=("obj_info a\nelement face 9", "element face 9", "comment 場景"))
    assert encode(SCENE.replace(meta=meta), "ply")[0] == ply()


def test_a_mip_filter_means_antialiased_unless_a_comment_says_otherwise():
    columns = columns_of() | {"filter_3D": np.full(20, 0.01, "f4")}
    meta = decode(encode(decode(ply(columns)), "spz")[0]).meta
    assert (meta.mode, meta.screen_filter) == ("antialiased", 0.1)
    scene = decode(ply(columns, before=("comment SplatRenderMode: default\n", b"")))
    assert decode(encode(scene, "ply")[0]).meta.mode == "default"


@pytest.mark.parametrize("format", ["ply", "compressed_ply", "npz", "spk", "spz", "sog"])
def test_a_screen_filter_is_kept_or_its_loss_told(format):
    data, notes = encode(SCENE.replace(meta=Metadata("antialiased", filter_variance=0.3)), format)
    assert (
        (decode(data).meta.screen_filter == 0.3) != ("screen filter" in notes) == (format in ("spz", "sog"))
    )


@pytest.mark.parametrize(
    ("comments", "mode"),
    [
        (["SplatRenderMode: mip"], "antialiased"),
        (["splatrendermode:  2DGS"], "2dgs"),
        (["postshot.anti_aliasing=1"], "antialiased"),
        (["antialiased 1"], "antialiased"),
        (["antialiased 1", "postshot.anti_aliasing=0"], "default"),
        (["SplatRenderMode: mip", "SplatRenderMode: default"], "default"),
        (["SplatRenderMode: mip", "antialiased 0"], "default"),
    ],
)
def test_the_last_mode_comment_wins_and_others_are_kept(comments, mode):
    text = "".join(f"comment {comment}\n" for comment in ["Vertical axis: y", *comments, "SH degree: 3"])
    scene = decode(ply(before=(text, b"")))
    assert scene.meta == Metadata(mode, ("Vertical axis: y", "SH degree: 3"))
    assert scene.sh_degree == 2
    data, _ = encode(scene, "ply")
    assert (b"comment SplatRenderMode: mip\n" in data) == (mode == "antialiased")
    assert decode(data).meta == scene.meta


def test_survey_doubles_get_an_origin_and_are_written_back_exactly():
    world = SCENE.positions + np.array([500_000.123456789, 4_100_000.5, 80])
    scene = decode(ply(columns_of() | dict(zip("xyz", world.T, strict=True))))
    assert np.abs(scene.positions + scene.meta.origin - world).max() < 2e-7
    data, notes = encode(scene, "ply")
    vertex = plyfile.PlyData.read(io.BytesIO(data))["vertex"]
    assert np.array_equal(np.stack([vertex[axis] for axis in "xyz"], 1), world)
    assert "doubles" in notes
    assert decode(data).meta.origin == scene.meta.origin
    assert_same(decode(data), scene)


def test_activated_values_are_refused_until_a_reading_is_chosen():
    linear = SCENE.replace(log_scales=np.exp(SCENE.log_scales), opacities=expit(SCENE.opacities))
    data = ply(columns_of(linear))
    with pytest.raises(FormatError, match=r"activated=.both.*activated=.none"):
        decode(data)
    assert_same(decode(data, activated="none"), linear)
    converted = decode(data, activated="both")
    assert np.allclose(converted.log_scales, SCENE.log_scales, atol=1e-5)
    assert np.allclose(converted.opacities, SCENE.opacities, atol=1e-4)


POINTS = without("f_", "opacity", "scale", "rot") | dict.fromkeys(("red", "green", "blue"), np.ones(20, "u1"))
REFUSED = {
    "plain point cloud": lambda: ply(POINTS),
    "mesh with 2 faces": lambda: ply(POINTS, after=(FACES, FACE_BYTES)),
    "anchor model": lambda: ply(without("f_") | {"f_anchor_feat_0": SCENE.opacities}),
    "reduced-3DGS": lambda: ply(after=("element codebook_centers 0\nproperty short a\n", b"")),
    "without a vertex element": lambda: ply(edit=replacing("vertex", "point")),
    "lacks the column rot_3": lambda: ply(without("rot_3")),
    "23 f_rest columns": lambda: ply(without("f_rest_23")),
    "lacks the column f_rest_5": lambda: ply(edit=replacing("f_rest_5\n", "f_rest_50\n")),
    "column 'x' twice": lambda: ply(edit=replacing(" nx\n", " x\n")),
    "column x twice": lambda: ply(edit=replacing(" nx\n", " X\n")),
    "a list among": lambda: ply(after=("property list uchar int ids\n", b"")),
    "cannot understand the header line 'element vertex -20'": lambda: ply(edit=replacing("x 20", "x -20")),
    "cannot understand the header line 'property quad x'": lambda: ply(edit=replacing("float", "quad")),
    "promises 1,000,000,000,000 splats, found 20": lambda: ply(edit=replacing("x 20", f"x {10**12}")),
    "promises 1,000,000,000,000 splats$": lambda: ply(
        encoding="ascii", edit=replacing("x 20", f"x {10**12}")
    ),
    "bad line": lambda: ply(encoding="ascii").replace(b" 0.0 ", b" 0,0 "),
    "no end_header": lambda: b"ply\n" + b"comment on and on\n" * 70_000,
    "Git LFS pointer": lambda: b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 55\n",
    "HTML page": lambda: b"<!DOCTYPE html>\n<title>404</title>",
}


@pytest.mark.parametrize("cause", REFUSED)
def test_a_file_that_is_no_scene_is_named_for_what_it_is(cause, tmp_path):
    (tmp_path / "input.PLY").write_bytes(REFUSED[cause]())
    with pytest.raises(FormatError, match=f"input.PLY: .*{cause}"):
        splatpack.read(tmp_path / "input.PLY")


@pytest.mark.parametrize("encoding", ["binary_little_endian", "ascii"])
def test_every_truncation_is_refused(encoding):
    data = ply(columns_of(random_splats(2, 0)), encoding)
    last_value = data.rindex(b" ") + 1 if encoding == "ascii" else len(data)
    for length in range(min(last_value + 1, len(data))):
        with pytest.raises(FormatError):
            decode(data[:length])


def test_text_that_may_be_cut_within_its_last_value_says_so():
    assert "no line end" in splatpack.info(io.BytesIO(ply(encoding="ascii")[:-3])).notes[0]


@pytest.mark.parametrize("encoding", ["binary_big_endian", "ascii"])
def test_blocks_add_up(encoding):
    scene = random_splats(PART_ROWS + 5, 0)
    with splatpack.open(io.BytesIO(ply(columns_of(scene), encoding))) as source:
        assert_same(Splats.concatenate([part() for part in list(source.parts())[::-1]][::-1]), scene)
        assert_same(source.read(), scene)


def test_rows_past_4_gb_are_reached(tmp_path):
    count, scene = 2**32 // 68 + PART_ROWS, random_splats(1, 0)
    data = ply(columns_of(scene), edit=replacing("vertex 1", f"vertex {count}"))
    with (tmp_path / "sparse.ply").open("wb") as file:
        file.write(data[:-68])
        file.seek(68 * (count - 1), io.SEEK_CUR)
        file.write(data[-68:])
    with splatpack.open(tmp_path / "sparse.ply") as source:
        assert_same(list(source.parts())[-1]()[-1:], scene)


@pytest.mark.parametrize("degree", range(5))
@pytest.mark.parametrize("count", [1, 257])
def test_what_is_written_is_the_trainers_own_layout(degree, count):
    scene = random_splats(count, degree)
    assert encode(scene, "ply") == (ply(columns_of(scene)), "")


def test_no_splats():
    scene = decode(encode(random_splats(0, 2), "ply")[0])
    assert (len(scene), scene.sh_degree) == (0, 2)


def test_every_bit_pattern_comes_back():
    scene, rng = random_splats(500, 1), np.random.default_rng(0)
    for array in scene.arrays:
        array.view(np.uint32)[...] = rng.integers(2**32, size=array.shape)
        array[0], array[1], array[2], array[3] = np.nan, np.inf, -np.inf, 0
    assert_same(decode(encode(scene, "ply")[0]), scene)


def test_users_text_cannot_break_the_header():
    names = ["my label", "my_label", "opacity", "X", "end_header", "red", "Red", "NX", "", "ok"]
    extras = {name: np.full(20, number) for number, name in enumerate(names)} | {"flag": np.ones(20, bool)}
    meta = Metadata(comments=("one\nelement vertex 9\rend_header",), crs="a\nb", axes="RUB")
    data, notes = encode(SCENE.replace(extras=extras, meta=meta), "ply")
    assert data.count(b"end_header") == 1
    assert plyfile.PlyData.read(io.BytesIO(data))["vertex"].count == 20
    scene = decode(data)
    assert_same(scene, SCENE)
    assert [column[0] for column in scene.extras.values()] == [*range(len(names)), 1]
    assert (scene.meta.crs, scene.meta.axes) == ("a b", "RUB")
    assert "Renamed the extra column 'opacity'" in notes


def test_the_byte_budget():
    data = ply(after=("", b"spare"))
    sections = splatpack.info(io.BytesIO(data), stats=True).stats.sections
    widths = {
        "positions": 12,
        "scales": 12,
        "rotations": 16,
        "opacity": 4,
        "colour": 12,
        "sh": 96,
        "extras": 12,
    }
    assert sections == {name: 20 * width for name, width in widths.items()} | {"other": len(data) - 20 * 164}


@pytest.mark.parametrize(
    "name", ["epfl-pc_short", "leica-sofort-top8192", "metalsplatter-3pts", "unitCube-ascii"]
)
def test_samples_read_as_an_outside_parser_reads_them(name):
    path = shared(f"samples/{name}.ply")
    vertex = plyfile.PlyData.read(path)["vertex"]
    for column, values in without("n", scene=splatpack.read(path)).items():
        assert np.array_equal(values, vertex[column]), column


@pytest.mark.parametrize(
    ("degree", "flags", "row_bytes"),
    [
        (0, "--pad-sh", 248),
        (1, "--pad-sh --sh-degree 2", 164),
        (4, "--pad-sh", 356),
        (0, "--sh-degree 3", 68),
    ],
)
def test_padding_adds_bands_of_zeros(tmp_path, degree, flags, row_bytes):
    splatpack.write(tmp_path / "a.ply", scene := random_splats(9, degree))
    assert run_cli("convert", tmp_path / "a.ply", tmp_path / "b.ply", *flags.split())[0] == 0
    assert plyfile.PlyData.read(tmp_path / "b.ply")["vertex"].data.itemsize == row_bytes
    kept, added = np.split(splatpack.read(tmp_path / "b.ply").sh_rest, [scene.sh_rest.shape[2]], axis=2)
    assert np.array_equal(kept, scene.sh_rest) and not added.any()


@pytest.mark.parametrize("ending", ["ply", "spk", "sog", "glb"])
def test_an_option_sets_the_render_mode(tmp_path, ending):
    splatpack.write(path := tmp_path / f"a.{ending}", SCENE)
    assert run_cli("convert", path, tmp_path / "b.ply", "--render-mode", "antialiased-gsplat")[0] == 0
    assert splatpack.read(tmp_path / "b.ply").meta == Metadata("antialiased", filter_variance=0.3)
    with splatpack.open(path, render_mode="antialiased") as source:
        assert {block.meta.screen_filter for block in source.blocks()} == {0.1}
    assert splatpack.read(tmp_path / "b.ply", render_mode="default").meta == Metadata()
