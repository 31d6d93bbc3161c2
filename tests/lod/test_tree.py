import io

import numpy as np
import pytest

import splatpack
from splatpack import Camera, Codec, Hierarchy, LimitError, Metadata, OptionError
from tests.edit.test_decimation import SPOILERS
from tests.lod.pictures import CAMERAS, psnr, with_far_outliers
from tests.support import random_splats, run_cli, shared

SCENE = splatpack.demo_scene(24_000, 1)


def packed(scene, **options):
    file = io.BytesIO()
    report = splatpack.compress(scene, file, **{"lod": True} | options)
    assert report.size == len(file.getvalue())
    return file.getvalue(), report


def prefix(data, size):
    return splatpack.read(io.BytesIO(data[:size]), partial=True)


def check_tree(data):
    """Every rule that the specification gives for a tree. Returns the splats in each level."""
    with Hierarchy(io.BytesIO(data)) as tree:
        index, parents = tree.index, tree.index["parent"]
        assert np.count_nonzero(parents < 0) == min(1, len(index)) and (np.diff(tree.depths) >= 0).all()
        assert (index["children"][1:] <= 8).all() and ((index["error"] > 0) == (index["children"] > 0)).all()
        assert np.count_nonzero(np.diff(parents)) == np.count_nonzero(index["children"])
        inner, outer = index[1:], index[parents[1:]]
        assert (inner["error"] <= outer["error"]).all()
        assert (inner["bounds"][:, 0] >= outer["bounds"][:, 0]).all()
        assert (inner["bounds"][:, 1] <= outer["bounds"][:, 1]).all()
        for level in tree.levels:
            entries, positions = index[list(level.blocks)], tree.read(level).positions
            low, high = np.repeat(entries["bounds"], entries["count"], axis=0).transpose(1, 0, 2)
            assert ((low <= positions) & (positions <= high)).all()
        assert len(splatpack.read(io.BytesIO(data))) == tree.levels[-1].count
        return [level.count for level in tree.levels]


@pytest.fixture(scope="module")
def adaptive():
    return packed(SCENE, quality=38)


@pytest.fixture(scope="module")
def half():
    return packed(SCENE, preset="half")[0]


def test_the_tree_meets_the_quality_for_little_more_than_a_flat_file(adaptive):
    (data, report), (_, flat) = adaptive, packed(SCENE, quality=38, lod=False)
    counts = check_tree(data)
    assert len(counts) == 3 and counts[-1] == report.count
    assert report.psnr >= 38 and report.size <= 1.2 * flat.size


def test_every_prefix_is_a_whole_scene_and_quality_rises(adaptive):
    data = adaptive[0]
    with Hierarchy(io.BytesIO(data)) as tree:
        root, preview, _ = (sum(level.ranges[-1]) for level in tree.levels)
    qualities = [
        psnr(SCENE, prefix(data, size)) for size in (root, *np.linspace(preview, len(data), 3, dtype=int))
    ]
    assert qualities == sorted(set(qualities)) and qualities[1] > 22
    assert qualities[0] > psnr(SCENE, SCENE[:0]) + 5
    with pytest.raises(splatpack.FormatError):
        prefix(data, root - 1)


def test_the_command_reads_a_prefix_only_when_asked(tmp_path, adaptive):
    (tmp_path / "a.spk").write_bytes(adaptive[0][: len(adaptive[0]) // 2])
    status, _, err = run_cli("decompress", tmp_path / "a.spk")
    assert status == 1 and "--partial" in err
    assert run_cli("decompress", tmp_path / "a.spk", "--partial")[0] == 0
    assert 0 < len(splatpack.read(tmp_path / "a.decoded.ply")) < adaptive[1].count


def test_a_size_limit_holds_across_regions_on_any_thread_count(small_regions):
    scene = splatpack.demo_scene(7000, 0)
    data, report = packed(scene, size=50_000, threads=1)
    assert 47_500 < report.size <= 50_000 and len(check_tree(data)) == 3
    assert packed(scene, size=50_000, memory="300MB")[0] == data
    with pytest.raises(LimitError, match=r"cannot be made smaller|too few"):
        packed(scene[:500], size=200)


def test_a_fixed_preset_keeps_every_splat_and_column(small_regions):
    meta = Metadata("antialiased", ("hello",), origin=(5e5, 0.0, 0.0))
    scene = SCENE.replace(extras={"number": np.arange(len(SCENE), dtype=np.int32)}, meta=meta)
    data, _ = packed(scene, preset="half")
    assert check_tree(data) == pytest.approx([276, 2760, 24_000], abs=5)
    result = splatpack.read(io.BytesIO(data))
    assert np.array_equal(result.positions[np.argsort(result.extras["number"])], scene.positions)
    assert (result.meta.mode, result.meta.comments, result.meta.origin) == (
        meta.mode,
        meta.comments,
        meta.origin,
    )


def test_a_lossless_tree_is_refused():
    for options in {"preset": "lossless"}, {"codec": Codec.preset("lossless")}:
        with pytest.raises(OptionError, match="lossless"):
            packed(SCENE[:10], **options)


@pytest.mark.parametrize("options", [{"size": 30_000}, {"preset": "chunked", "sh": "codebook:16"}])
@pytest.mark.parametrize(("count", "spread"), [(0, 1), (1, 1), (255, 1), (256, 1), (257, 1), (1500, 0)])
def test_tiny_and_pointlike_scenes(small_regions, count, spread, options):
    scene = random_splats(count, 1)
    counts = check_tree(packed(scene.replace(positions=scene.positions * spread), **options)[0])
    if "preset" in options:
        assert counts[-1] == count and len(counts) == 1 + (count > 1)


@pytest.mark.parametrize("spoil", SPOILERS)
def test_degenerate_splats_build_levels(spoil):
    scene = random_splats(1200, 1)
    SPOILERS[spoil](scene)
    assert check_tree(packed(scene, preset="half")[0]) == [138, 1200]


def test_refined_discs_stay_discs_at_every_level():
    scene = splatpack.demo_scene(1500, 1)
    discs = scene.replace(log_scales=scene.log_scales - [0, 0, np.inf], meta=Metadata("2dgs"))
    data, report = packed(discs, quality=30, cameras=CAMERAS, refine_steps=5, sh_degree=0)
    with Hierarchy(io.BytesIO(data)) as tree:
        levels = [tree.read(level) for level in tree.levels]
    assert len(levels) == 2 and all(np.isneginf(level.log_scales[:, 2]).all() for level in levels)
    assert levels[0].sh_degree == 0 and report.psnr > 25


def test_fitting_improves_the_preview(monkeypatch, small_regions):
    scene, qualities = splatpack.demo_scene(2900, 0), []
    monkeypatch.setattr("splatpack.lod.encoders.spk._FITTING_STEPS", 20)
    for fewest in 10**6, 1:
        monkeypatch.setattr("splatpack.lod.encoders.spk._FEWEST_TO_FIT", fewest)
        with Hierarchy(io.BytesIO(packed(scene, size=40_000, cameras=CAMERAS)[0])) as tree:
            qualities.append(psnr(scene, tree.read(tree.levels[-2])))
    assert qualities[1] > qualities[0] + 0.1


def test_far_outliers_barely_change_the_coarse_levels(half):
    scenes = SCENE, with_far_outliers(SCENE)
    qualities = []
    for scene, data in zip(scenes, (half, packed(scenes[1], preset="half")[0]), strict=True):
        with Hierarchy(io.BytesIO(data)) as tree:
            qualities.append(psnr(scene, tree.read(tree.levels[1])))
    assert qualities[1] > qualities[0] - 0.5


def leaves_under(tree, cut):
    """For each leaf, how many blocks of the cut stand for it."""
    cover = np.isin(np.arange(len(tree.index)), cut.blocks).astype(int)
    for number, parent in enumerate(tree.index["parent"][1:], 1):
        cover[number] += cover[parent]
    return cover[tree.index["children"] == 0]


def test_a_cut_follows_the_error_the_budget_and_the_camera(half):
    camera = CAMERAS[0]
    with Hierarchy(io.BytesIO(half)) as tree:
        cuts = [tree.cut(camera, error) for error in (1000, 8, 3, 0)]
        assert cuts[0].blocks == (0,) and all(
            c.error <= e for c, e in zip(cuts, (1000, 8, 3, 0), strict=True)
        )
        assert [c.count for c in cuts] == sorted(c.count for c in cuts) and psnr(
            SCENE, tree.read(cuts[-1]), [camera]
        ) > 50
        for budget in 300, 5000, 15_000, 24_000:
            cuts.append(tree.cut(camera, budget=budget))
            assert budget - 8000 < cuts[-1].count == len(tree.read(cuts[-1])) <= budget
        assert all((leaves_under(tree, cut) == 1).all() for cut in cuts)
        far = camera.replace(position=camera.position - 1000 * camera.forward)
        away = Camera.look_at(far.position, far.position - far.forward)
        assert tree.cut(far).blocks == tree.cut(away, 0).blocks == (0,) != tree.cut(far, 0).blocks
        with pytest.raises(OptionError):
            tree.cut(camera, budget=0)


def test_detail_goes_to_the_near_end_and_only_its_bytes_are_read():
    street = random_splats(20_000, 0)
    data, _ = packed(street.replace(positions=street.positions * [50, 1, 1]), preset="half")
    reads = []

    class Watched(io.RawIOBase):
        def __init__(self):
            self.file = io.BytesIO(data)
            self.seek, self.tell = self.file.seek, self.file.tell

        def readable(self):
            return True

        seekable = readable

        def readinto(self, buffer):
            reads.append(self.file.readinto(buffer))
            return reads[-1]

    with Hierarchy(Watched()) as tree:
        for side in -1, 1:
            cut = tree.cut(Camera.look_at((51 * side, 0, 0), (0, 0, 0)), budget=9000)
            assert np.median(tree.read(cut).positions[:, 0]) * side > 25
            reads.clear()
            tree.read(cut)
            assert sum(reads) == cut.size < len(data) / 2


def test_a_flat_file_is_a_tree_of_one_level():
    with Hierarchy(io.BytesIO(packed(SCENE, preset="half", lod=False)[0])) as tree:
        assert len(tree.levels) == 1 and tree.cut(CAMERAS[0], budget=5).count == len(SCENE)


@pytest.mark.parametrize("options", [{"quality": 35}, {"preset": "half"}])
def test_levels_and_block_sizes_can_be_chosen(small_regions, options):
    data, report = packed(SCENE[:2800], levels="100%,50%,300,25%", chunk_splats=256, lod=False, **options)
    with Hierarchy(io.BytesIO(data)) as tree:
        counts = [level.count for level in tree.levels]
        assert tree.index["count"].max() <= 256
    assert counts == pytest.approx([300, report.count / 2, report.count], rel=0.02)
    assert any("Left out 1 of --levels" in note for note in report.notes)


@pytest.mark.slow
def test_the_first_100_kb_of_a_real_capture():
    scene = splatpack.read(shared("scenes/plush/scene.ply"))
    preview = prefix(packed(scene)[0], 100_000)
    for camera in splatpack.load_cameras(shared("scenes/plush/test-cameras.json")):
        assert psnr(scene, preview, [camera]) >= 25
