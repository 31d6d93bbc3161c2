"""Generated datasets, laid out as Mip-NeRF 360, Tanks and Temples and Deep Blending are."""

import numpy as np
from scipy.spatial.transform import Rotation

from splatpack.render import Camera, Renderer, encode_image

CAMERAS = [
    Camera.look_at((3 * np.cos(n), -1, 3 * np.sin(n)), (0, 0, 0), size=(64, 48), name=f"IMG_{n:02}.png")
    for n in range(17)
]


def write_dataset(folder, scene, shrunk=(1,)):
    """A COLMAP model whose images are not in order of name, and renders of `scene` as its photos."""
    (folder / "sparse/0").mkdir(parents=True)
    (folder / "sparse/0/cameras.txt").write_text(f"1 SIMPLE_PINHOLE 64 48 {CAMERAS[0].fx} 32 24\n")
    lines, renderer = [], Renderer(scene)
    for number, camera in enumerate(CAMERAS[3:] + CAMERAS[:3]):
        turn = np.roll(Rotation.from_matrix(camera.rotation.T).as_quat(), 1)
        pose = " ".join(map(str, [*turn, *-camera.rotation.T @ camera.position]))
        lines.append(f"{number} {pose} 1 {camera.name}\n\n")
        for factor in shrunk:
            path = folder / ("images" if factor == 1 else f"images_{factor}") / camera.name
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(encode_image(renderer.render(camera.resized(64 // factor))))
    (folder / "sparse/0/images.txt").write_text("".join(lines))
    return folder
