import sys
from functools import partial

import numpy as np
import pytest

from splatpack.errors import FormatError, OptionError
from splatpack.render.perceptual import Lpips


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "lpips", None)
    with pytest.raises(OptionError, match=r"splatpack\[lpips\]"):
        Lpips()


@pytest.mark.slow
def test_matches_the_lpips_package_given_the_same_weights(tmp_path, monkeypatch):
    lpips = pytest.importorskip("lpips", reason="needs splatpack[lpips]")
    import torch
    import torchvision

    backbone = torchvision.models.vgg16()
    torch.save(backbone.features.state_dict(prefix="features."), tmp_path / "vgg.pth")
    ours = Lpips(tmp_path / "vgg.pth")
    monkeypatch.setattr(torchvision.models, "vgg16", lambda **_: backbone)
    monkeypatch.setattr(torch, "load", partial(torch.load, weights_only=False))  # For the package's own file.
    a, b = np.random.default_rng(0).random((2, 40, 56, 3), np.float32)
    tensors = (torch.tensor(image * 2 - 1).permute(2, 0, 1)[None] for image in (a, b))
    assert ours(a, b) == pytest.approx(lpips.LPIPS(net="vgg")(*tensors).item(), rel=1e-5)
    assert ours(a, a) == 0
    assert ours(a, b, rescale=False) == pytest.approx(ours((a + 1) / 2, (b + 1) / 2), rel=1e-4)

    torch.save({"other": torch.zeros(3)}, tmp_path / "other.pth")
    (tmp_path / "model.safetensors").write_bytes(b"junk")
    for path, cause in [("other.pth", "VGG-16"), ("", "model weights"), ("absent.pth", "No such file")]:
        with pytest.raises(FormatError, match=cause):
            Lpips(tmp_path / path)
