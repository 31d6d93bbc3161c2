import numpy as np
import pytest

from splatpack.errors import OptionError
from splatpack.scene import SH_C0, Splats
from tests.support import random_splats


class Parameter:
    """Behaves as a tensor that requires gradients does."""

    def __init__(self, values, attached=True):
        self.values, self.attached = values, attached

    def detach(self):
        return Parameter(self.values, attached=False)

    def __array__(self, dtype=None, copy=None):
        if self.attached:
            raise RuntimeError("Can't call numpy() on Tensor that requires grad")
        return self.values


class OnlyDlpack:
    def __init__(self, values):
        self.__dlpack__, self.__dlpack_device__ = values.__dlpack__, values.__dlpack_device__


@pytest.mark.parametrize("degree", range(5))
@pytest.mark.parametrize("wrap", [np.asarray, Parameter, OnlyDlpack, np.ndarray.tolist])
def test_raw_arrays_come_back_exactly(degree, wrap):
    scene = random_splats(20, degree)
    arrays = {name: wrap(array) for name, array in scene.to_arrays(activated=False).items() if array.size}
    back = Splats.from_arrays(**arrays, activated=False)
    assert all(np.array_equal(a, b) for a, b in zip(scene.arrays, back.arrays, strict=True))


def test_layout_is_coefficient_major_and_activated():
    scene = random_splats(9)
    arrays = scene.to_arrays(activated=True)
    assert arrays["colors"].shape == (9, 16, 3)
    assert arrays["colors"][4, 0, 2] == scene.sh_dc[4, 2]
    assert arrays["colors"][4, 6, 1] == scene.sh_rest[4, 1, 5]
    assert np.allclose(arrays["scales"], np.exp(scene.log_scales))
    assert np.allclose(np.linalg.norm(arrays["quats"], axis=1), 1)
    assert all(array.dtype == np.float32 for array in arrays.values())
    back = Splats.from_arrays(**arrays, activated=True)
    assert np.allclose(back.opacities, scene.opacities, atol=1e-4)
    assert np.array_equal(back.sh_rest, scene.sh_rest)


def test_rgb_discs_and_the_ends_of_opacity():
    scene = Splats.from_arrays(
        means=np.zeros((2, 3)),
        quats=[[1, 0, 0, 0]] * 2,
        scales=[[1, 1], [1, 1]],
        opacities=[[0], [1]],
        colors=np.array([[255, 0, 255]] * 2, np.uint8),
        activated=True,
    )
    assert np.allclose(0.5 + SH_C0 * scene.sh_dc, [1, 0, 1], atol=1e-6)
    assert scene.opacities.tolist() == [-np.inf, np.inf]
    assert scene.meta.mode == "2dgs" and scene.log_scales[0].tolist() == [0, 0, -np.inf]


def test_training_on_does_not_change_the_scene():
    arrays = random_splats(5).to_arrays(activated=False)
    scene = Splats.from_arrays(**arrays, activated=False)
    for handed in (arrays, scene.to_arrays(activated=False)):
        assert not any(np.shares_memory(a, b) for a in handed.values() for b in scene.arrays)


def test_survey_doubles_keep_their_detail():
    arrays = random_splats(50).to_arrays(activated=False)
    world = arrays["means"].astype(np.float64) + np.array([5e5, 4e6, 100])
    scene = Splats.from_arrays(**arrays | {"means": world}, activated=False)
    assert np.abs(scene.positions + np.array(scene.meta.origin) - world).max() < 1e-6


@pytest.mark.parametrize(
    ("change", "activated", "message"),
    [
        ({}, True, "look raw"),
        ({"shN": np.zeros((5, 3, 15))}, False, "shN has shape"),
        ({"quats": None}, False, "give means, quats"),
        ({"means": "text"}, False, "means is not an array"),
    ],
)
def test_mistakes_are_named(change, activated, message):
    with pytest.raises(OptionError, match=message):
        Splats.from_arrays(**random_splats(5).to_arrays(activated=False) | change, activated=activated)


@pytest.mark.parametrize("count", [0, 1, 400])
def test_a_scene_shows_in_jupyter(count):
    scene = random_splats(count).replace(extras={"<i>": np.arange(count)})
    scene.positions[:1], scene.opacities[-1:] = np.nan, np.inf
    page = scene._repr_html_()
    assert f"{count} splats" in page and "<i>" not in page
    assert ("data:image/jpeg" in page and "&lt;i&gt;" in page) == (count > 0)


def test_extras_are_copied_and_keep_their_types():
    arrays, labels = random_splats(5).to_arrays(activated=False), np.arange(5, dtype=np.int16)
    extras = {"label": Parameter(labels), "score": np.ones((5, 1))}
    scene = Splats.from_arrays(**arrays, extras=extras, activated=False)
    assert scene.extras["label"].dtype == np.int16 and scene.extras["score"].shape == (5,)
    assert not np.shares_memory(scene.extras["label"], labels)
    with pytest.raises(OptionError, match="label has shape"):
        Splats.from_arrays(**arrays, extras={"label": labels[:4]}, activated=False)


def test_bfloat16_tensors():
    torch = pytest.importorskip("torch", reason="needs the torch extra")
    arrays = random_splats(5).to_arrays(activated=False)
    tensors = {
        name: torch.tensor(array, dtype=torch.bfloat16).requires_grad_() for name, array in arrays.items()
    }
    scene = Splats.from_arrays(**tensors, extras={"again": tensors["opacities"]}, activated=False)
    assert np.array_equal(scene.positions, tensors["means"].detach().float())
    assert np.array_equal(scene.extras["again"], scene.opacities)
