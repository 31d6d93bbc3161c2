import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from splatpack.errors import OptionError
from splatpack.render import Renderer
from splatpack.runtime.resources import resources
from splatpack.scene import ATTRIBUTES
from tests.render.reference import CAMERA, blend, parameters, project, visible_splats

BACKGROUND = np.array([0.9, 0.2, 0.5])
_rng = np.random.default_rng(1)
D_IMAGE = _rng.normal(size=(CAMERA.height, CAMERA.width, 3))
D_CLEAR = _rng.normal(size=(CAMERA.height, CAMERA.width))
STEP = 1e-6


def awkward_scene(sh_degree, mode="default"):
    """Includes a splat past the slope limit, one clamped in opacity and one clamped in colour."""
    scene = visible_splats(21, sh_degree, mode=mode)
    scene.positions[0], scene.log_scales[0] = (
        CAMERA.position + CAMERA.rotation @ [2.6, 0.1, 2],
        (-0.7, -1, -0.9),
    )
    scene.opacities[1], scene.log_scales[1] = 8, (-1, -0.8, -0.6)
    scene.sh_dc[2, 0] = -4
    return scene


def loss_of_rows(rows):
    counted = blend(rows, CAMERA)[3]

    def loss(changed):
        image, clear, _, _ = blend(changed, CAMERA, BACKGROUND, counted)
        return np.vdot(image, D_IMAGE) + np.vdot(clear, D_CLEAR)

    return loss


def slope(function):
    return (function(STEP) - function(-STEP)) / (2 * STEP)


def assert_projections_agree(gradient, loss_after):
    """Finite differences along random directions: any wrong entry shows in each."""
    for direction in np.random.default_rng(2).normal(size=(4, *gradient.shape)):
        expected = slope(lambda h, direction=direction: loss_after(h * direction))
        assert np.vdot(gradient, direction) == pytest.approx(
            expected, abs=3e-4 * float(np.linalg.norm(gradient))
        )


@pytest.mark.parametrize(
    ("degree", "mode"), [(0, "default"), (1, "antialiased"), (3, "default"), (4, "2dgs")]
)
def test_every_parameter_matches_finite_differences(degree, mode):
    scene = awkward_scene(degree, mode)
    if mode == "2dgs":
        scene.log_scales[:, 2] = -np.inf
    values, antialiased = parameters(scene), mode == "antialiased"
    loss = loss_of_rows(project(values, CAMERA, antialiased))
    gradients = Renderer(scene).frame(CAMERA, BACKGROUND).backward(D_IMAGE, D_CLEAR)
    assert {0, 1, 2} <= set(gradients.indices)
    for name in ATTRIBUTES:
        total = np.zeros(values[name].shape)
        total[gradients.indices] = getattr(gradients, name)
        assert_projections_agree(
            total,
            lambda change, name=name: loss(
                project(values | {name: values[name] + change}, CAMERA, antialiased)
            ),
        )


def test_local_gradients_give_turns_and_weights():
    scene = awkward_scene(0)
    frame = Renderer(scene).frame(CAMERA, BACKGROUND)
    local = frame.padded_gradients(D_IMAGE, D_CLEAR)[: len(frame.indices)]
    values = parameters(scene[frame.indices])
    loss, rotations = (
        loss_of_rows(project(values, CAMERA)),
        Rotation.from_quat(np.roll(values["rotations"], -1, 1)),
    )

    def loss_after(turns):
        turned = np.roll((rotations * Rotation.from_rotvec(turns)).as_quat(), 1, 1)
        return loss(project(values | {"rotations": turned}, CAMERA))

    assert_projections_agree(local[:, 6:9], loss_after)
    weights = blend(project(values, CAMERA), CAMERA)[2]
    np.testing.assert_allclose(local[:, 13], weights.sum((1, 2)), rtol=1e-4)
    np.testing.assert_allclose(local[:, 14], (weights**2).sum((1, 2)), rtol=1e-4)


def test_gradients_do_not_depend_on_the_thread_count():
    scene, camera = visible_splats(40_000), CAMERA.resized(200)
    scene = scene.replace(log_scales=scene.log_scales - 2.5)
    d_image = np.random.default_rng(0).normal(size=(camera.height, camera.width, 3))
    results = []
    for threads in (1, 3):
        with resources(threads=threads):
            frame = Renderer(scene).frame(camera)
            results.append([frame.image, *vars(frame.backward(d_image)).values()])
    assert len(frame.indices) > 1 << 14
    for one, many in zip(*results, strict=True):
        np.testing.assert_array_equal(one, many)


def test_a_gradient_of_the_wrong_shape_is_refused():
    with pytest.raises(OptionError, match="shape"):
        Renderer(visible_splats(3)).frame(CAMERA).backward(D_IMAGE[1:])
