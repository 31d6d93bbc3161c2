import dataclasses
import io
import tracemalloc

import numpy as np
import pytest
import zstandard
from scipy.spatial import KDTree

import splatpack
from splatpack.cli.main import run
from splatpack.codec import Codec
from splatpack.codec.columns import varint
from splatpack.errors import FormatError, OptionError
from splatpack.formats.reading import open_source
from splatpack.formats.spk import layout
from splatpack.formats.spk.writer import block_overhead, spk_size, write_spk
from splatpack.runtime.resources import resources
from splatpack.scene import Metadata
from splatpack.source import Header
from tests.support import random_splats, same_splats

PRESETS = ["lossless", "half", "chunked"]


class Counting(io.BytesIO):
    fetched = 0

    def readinto(self, buffer):
        self.fetched += len(buffer)
        return super().readinto(buffer)


def encode(scene, preset="lossless", sh=None, **changes):
    file = io.BytesIO()
    report = splatpack.write(file, scene, "spk", codec=Codec.preset(preset).replace(**changes), sh=sh)
    assert report.size == len(file.getvalue())
    return file.getvalue(), report


def opened(data, **options):
    return open_source(Counting(bytes(data)), "spk", **options)


def round_trip(scene, *arguments, **changes):
    """The decoded scene, with its rows matched to the source's."""
    back = opened(encode(scene, *arguments, **changes)[0]).read()
    assert len(back) == len(scene)
    return back[KDTree(back.positions).query(scene.positions)[1]] if len(scene) else back


def flipped(data, place):
    data = bytearray(data)
    data[place] ^= 0x10
    return data


def assemble(scenes, tree=None, change=lambda block: block):
    fitted, file = Codec.preset("lossless").fit(scenes[0]), io.BytesIO()
    blocks = [change(fitted.encode(scene)) for scene in scenes]
    arguments = (Header(0, scenes[0].sh_degree), fitted.stages, fitted.tables, blocks, tree)
    assert write_spk(file, *arguments).size == spk_size(*arguments) == len(file.getvalue())
    return file.getvalue()


def test_lossless_gives_back_every_bit_extra_and_row():
    meta = Metadata("2dgs", ("né <b>\n",), "RUB", (5e5 + 0.1, 4e6, -3.0), "EPSG:32633")
    scene = random_splats(20000, 4).replace(meta=meta)
    scene.sh_rest.view(np.uint32)[:50] = np.random.default_rng(0).integers(0, 2**32, (50, 3, 24))
    scene.positions[0], scene.opacities[1], scene.rotations[2] = np.nan, -np.inf, -0.0
    extras = {"id": np.arange(20000) << 40, "seen": np.arange(20000) % 3 == 0, "t": np.linspace(0, 1, 20000)}
    back = opened(encode(scene.replace(extras=extras))[0]).read()
    assert same_splats(back, scene)
    assert all(
        np.array_equal(back.extras[k], v) and back.extras[k].dtype == v.dtype for k, v in extras.items()
    )
    assert dataclasses.replace(back.meta, settings={}) == meta
    assert back.meta.settings["preset"] == "lossless"


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize(("count", "degree"), [(0, 3), (0, 0), (1, 0), (1, 3), (255, 1), (256, 2), (257, 4)])
def test_small_scenes_of_every_degree(preset, count, degree):
    scene = random_splats(count, degree)
    back = round_trip(scene, preset)
    assert back.sh_degree == degree
    for name in ("positions", "log_scales", "sh_dc", "sh_rest"):
        assert np.allclose(getattr(back, name), getattr(scene, name), atol=0.01)
    cosines = np.abs((back.rotations * scene.rotations).sum(1))
    assert np.allclose(
        cosines, np.linalg.norm(back.rotations, axis=1) * np.linalg.norm(scene.rotations, axis=1)
    )
    assert np.allclose(np.tanh(back.opacities / 2), np.tanh(scene.opacities / 2), atol=1 / 254)


@pytest.mark.parametrize(
    ("sh", "bound"), [("half", 2e-3), ("8bit", 1 / 256), ("spz", 1 / 16), ("codebook:512", 0.01)]
)
def test_sh_choices_clip_nothing(sh, bound):
    scene = random_splats(300)
    scene.sh_rest[7, 1, 4] = 3.3
    assert np.abs(round_trip(scene, "chunked", sh).sh_rest - scene.sh_rest).max() <= bound


def test_no_sh_says_so_and_wrong_choices_are_refused():
    data, report = encode(random_splats(9), "half", "none")
    assert opened(data).read().sh_degree == 0 and "SH bands above degree 0" in report.notes[0]
    for sh in ("codebook:0", "codebook:x", "4bit"):
        with pytest.raises(OptionError):
            encode(random_splats(9), "half", sh)


@pytest.mark.parametrize("preset", ["half", "chunked"])
def test_lossy_presets_count_nan_rows_and_keep_extras(preset):
    scene = random_splats(300).replace(extras={"id": np.arange(300, dtype=np.int32)})
    scene.positions[0, 0] = scene.sh_rest[9, 2, 2] = np.nan
    scene.rotations[5], scene.opacities[6], scene.log_scales[7, 1] = 0, np.inf, -np.inf
    data, report = encode(scene, preset)
    back = opened(data).read()
    assert report.count == 298 and report.notes == ["Dropped 2 splats with NaN or infinite values."]
    assert np.allclose(back.positions, scene.positions[back.extras["id"]], atol=2e-3)
    row = {number: back[back.extras["id"] == number] for number in (5, 6, 7)}
    assert np.allclose(row[5].rotations[0, 1:], 0, atol=1e-3)
    assert row[6].opacities[0] >= 20 and row[7].log_scales[0, 1] == -np.inf


def test_far_outliers_cost_the_object_nothing():
    scene = random_splats(3000, 1)
    usual, size = round_trip(scene, "chunked", "codebook:64"), len(encode(scene, "chunked", "codebook:64")[0])
    usual_errors = (
        np.abs(usual.positions - scene.positions).mean(),
        np.square(usual.sh_rest - scene.sh_rest).mean(),
    )
    scene.positions[:4] = 10000 * np.array([[1, 1, 1], [-1, -1, -1], [1, -1, 0], [0, 0, 1]])
    scene.log_scales[:4] = 6
    back = round_trip(scene, "chunked", "codebook:64")
    errors = np.abs(back.positions - scene.positions)[4:]
    assert errors.mean() < 1.3 * usual_errors[0] and errors.max() < 0.02
    assert np.square(back.sh_rest - scene.sh_rest).mean() < 1.2 * usual_errors[1]
    assert len(encode(scene, "chunked", "codebook:64")[0]) < 1.3 * size


def test_all_splats_at_one_point():
    scene = random_splats(1)[np.zeros(5000, int)]
    data, _ = encode(scene, "chunked")
    assert np.array_equal(opened(data).read().positions, scene.positions)
    assert len(data) < 2 * len(scene)  # One byte a splat stays, or a large such file would be a bomb.


@pytest.mark.parametrize("preset", PRESETS)
def test_bytes_do_not_depend_on_threads_or_memory(preset):
    scene = random_splats(40000, 1)
    with resources(threads=1):
        first = encode(scene, preset, "codebook:32")[0]
    with resources(threads=3, memory="2MB"):
        assert encode(scene, preset, "codebook:32")[0] == first


def test_the_byte_budget_read_back_is_the_one_written():
    data, report = encode(random_splats(900), "chunked", "codebook:16", block_splats=256)
    assert opened(data).sections() == report.sections


def test_a_box_fetches_only_its_blocks():
    scene = random_splats(20000, 0).replace(meta=Metadata(origin=(1e6, 0.0, 0.0)))
    data, _ = encode(scene, "chunked", block_splats=256)
    whole = opened(data).read()
    file = Counting(data)
    source = open_source(file, "spk", box=(1e6 + 0.1, 0.1, 0.1, 1e6 + 0.6, 0.6, 0.6))
    inside = np.all((whole.positions >= np.float64(0.1)) & (whole.positions <= np.float64(0.6)), axis=1)
    assert source.header.count == inside.sum() > 100 and same_splats(source.read(), whole[inside])
    assert file.fetched < len(data) / 5
    assert len(opened(data, box=(0, 0, 0, 1, 1, 1)).read()) == 0


@pytest.mark.parametrize("room", [1 << 30, 0])
def test_a_block_that_crosses_a_box_is_fetched_once_if_memory_allows(room, monkeypatch):
    monkeypatch.setattr("splatpack.formats.spk.format.working_memory", lambda: room)
    scene = random_splats(20000, 0)
    file = Counting(encode(scene)[0])
    half = open_source(file, "spk", box=(0, -1, -1, 1, 1, 1)).read()
    assert same_splats(half, scene[scene.positions[:, 0] >= 0])
    assert round(file.fetched / len(file.getvalue())) == (1 if room else 2)


@pytest.mark.parametrize("name", ["a.spk", "a.ply"])
def test_a_box_keeps_the_splats_on_its_faces(tmp_path, name):
    scene = random_splats(3).replace(positions=[[0.1, 0, 0], [0.7, 0, 0], [0.8, 0, 0]])
    splatpack.write(tmp_path / name, scene)
    for box, count in ((-1, -1, -1, 0.1, 1, 1), 1), ((0.7, -1, -1, 1, 1, 1), 2):
        assert splatpack.decompress(tmp_path / name, io.BytesIO(), box=box).count == count


def test_opening_reads_the_header_alone():
    file = Counting(encode(random_splats(5000), "chunked", "codebook:256")[0])
    assert open_source(file, "spk").header.count == 5000 and file.fetched < 1000


@pytest.fixture(scope="module", params=["flat", "tree"])
def tiny(request):
    if request.param == "flat":
        return encode(random_splats(6, 1), "chunked", "codebook:2", block_splats=2)[0]
    return assemble([random_splats(1, 0, seed) for seed in range(3)], [(-1, 1.0), (0, 0.0), (0, 0.0)])


def test_every_truncation_is_refused(tiny):
    for length in range(len(tiny)):
        with pytest.raises(FormatError, match="cut short"):
            opened(tiny[:length]).read()
    with pytest.raises(FormatError, match="after its end"):
        opened(tiny + b"\0")


def test_every_byte_is_under_a_checksum(tiny):
    assert splatpack.verify(io.BytesIO(tiny)).ok
    for place in range(len(layout.MAGIC), len(tiny)):
        assert not splatpack.verify(io.BytesIO(flipped(tiny, place))).ok, place


def test_no_damaged_byte_decodes_silently(tiny):
    intact = opened(tiny)
    inner = intact.index[intact.index["children"] > 0]
    for place in range(len(tiny)):
        if not np.any((inner["offset"] <= place) & (place < inner["offset"] + inner["size"])):
            with pytest.raises(FormatError):
                opened(flipped(tiny, place)).read()


@pytest.mark.parametrize("preset", PRESETS)
def test_mutations_behind_a_valid_checksum_raise_format_errors_only(preset):
    data, rng, refused = encode(random_splats(20, 1), preset)[0], np.random.default_rng(0), 0
    records, offset = [], layout.PREAMBLE_SIZE
    while offset < len(data):
        length, kind = layout.RECORD_HEAD.unpack_from(data, offset)
        records.append((offset, length, kind))
        offset += length + layout.RECORD_OVERHEAD
    for offset, length, kind in [record for record in records if record[1]] * 100:
        payload = bytearray(data[offset + 5 : offset + 5 + length])
        payload[rng.integers(length)] = rng.integers(256)
        record = b"".join(layout.frame_record(kind, bytes(payload)))
        try:
            assert len(opened(data[:offset] + record + data[offset + len(record) :]).read()) == 20
        except FormatError:
            refused += 1
    assert refused > 50


def test_verify_names_damaged_blocks_and_partial_reads_the_rest(tmp_path, capsys):
    scene = random_splats(500, 0)
    data, _ = encode(scene, block_splats=100)
    offsets = opened(data).index["offset"]
    damaged = flipped(flipped(data, offsets[1]), offsets[3] + 50)
    (path := tmp_path / "a.spk").write_bytes(damaged)
    assert run(["verify", str(path)]) == 1 and "damaged blocks: 1, 3" in capsys.readouterr().err
    source = opened(damaged, partial=True)
    assert same_splats(source.read(), scene[np.r_[0:100, 200:300, 400:500]])
    assert "damaged blocks: 1, 3" in source.header.notes[0]
    path.write_bytes(data)
    assert run(["verify", str(path)]) == 0


def test_partial_walks_a_file_that_lost_its_index_or_preamble():
    scene = random_splats(500, 0)
    data, _ = encode(scene, block_splats=100)
    offsets = opened(data).index["offset"]
    assert same_splats(opened(data[: offsets[3] + 20], partial=True).read(), scene[:300])
    assert same_splats(opened(flipped(data, len(data) - 20), partial=True).read(), scene)
    assert same_splats(opened(flipped(data, 17), partial=True).read(), scene)
    with pytest.raises(FormatError, match="no intact block"):
        opened(data[: offsets[0] + 20], partial=True)


def test_a_tree_reads_as_its_leaves_and_its_index_is_paged():
    tree = [((number - 1) // 4, 1.0) for number in range(341)]
    scenes = [random_splats(3, 0, seed) for seed in range(341)]
    source = opened(assemble(scenes, tree))
    assert same_splats(source.read(), splatpack.Splats.concatenate(scenes[85:]))
    assert source.index["parent"].tolist() == [parent for parent, _ in tree]
    assert same_splats(source.read_block(7), scenes[7])
    assert source.index["offset"][0] < 1500 and block_overhead(tree=True) < 64


@pytest.mark.parametrize("tree", [[(0, 0.0), (0, 0.0)], [(-1, 0.0)], [(-1, 0.0)] * 3])
def test_a_wrong_tree_is_refused(tree):
    with pytest.raises(OptionError):
        assemble([random_splats(1)] * 2, tree)


def test_a_promise_of_a_trillion_splats_is_refused():
    data, _ = encode(random_splats(10))
    for splats in (10**12, 11):
        preamble = opened(data).preamble._replace(splats=splats)
        with pytest.raises(FormatError, match="promises"):
            opened(preamble.pack() + data[layout.PREAMBLE_SIZE :]).read()


def test_a_zstd_bomb_is_refused_in_little_memory():
    frame = zstandard.compress(bytes(200 << 20), 1)

    def plant(block):
        lengths = varint(len(frame) << 1 | 1) + bytes(len(block.sizes) - 1)
        return dataclasses.replace(block, data=varint(1) + lengths + frame)

    data = assemble([random_splats(1)], change=plant)
    tracemalloc.start()
    with pytest.raises(FormatError, match=r"block 0 .* more than the limit"):
        opened(data).read()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20 << 20
