"""LPIPS (Zhang et al. 2018) in its VGG form, through the `lpips` package: the extra `splatpack[lpips]`."""

from __future__ import annotations

import os
import warnings
from typing import Any

from numpy.typing import ArrayLike

from splatpack.errors import FormatError, OptionError
from splatpack.render.metrics import image_pair
from splatpack.runtime.resources import thread_count

BACKBONE = "timm/vgg16.tv_in1k"
_MIN_SIDE = 16


class Lpips:
    """Call it on two (h, w, 3) images in 0..1; lower is closer.

    `weights` is a .safetensors or .pth file of torchvision's VGG-16, or a folder with model.safetensors.
    Without it, `BACKBONE` is fetched from Hugging Face once, into its usual cache.
    """

    def __init__(self, weights: str | os.PathLike[str] | None = None) -> None:
        try:
            import lpips
            import torch
        except ImportError as error:
            raise OptionError("LPIPS needs PyTorch and more: pip install 'splatpack[lpips]'") from error
        path = _download() if weights is None else os.fspath(weights)
        if os.path.isdir(path):
            path = os.path.join(path, "model.safetensors")
        state = _read_weights(path)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # It calls torchvision by an older convention.
            self._model = lpips.LPIPS(net="vgg", pretrained=False, pnet_rand=True, verbose=False)
        # The package's linear layers are an old-style pickle that `weights_only` cannot load. They ship with
        # the code just imported, so they are as trusted as it is. A user's file is never loaded this way.
        own = os.path.join(os.path.dirname(lpips.__file__), "weights", "v0.1", "vgg.pth")
        self._model.load_state_dict(torch.load(own, "cpu", weights_only=False), strict=False)
        try:
            # Its slices keep the layer numbers of torchvision's `features`: slice2.5.weight.
            backbone = {
                key: state["features." + key.split(".", 1)[1]] for key in self._model.net.state_dict()
            }
            self._model.net.load_state_dict(backbone)
        except (KeyError, TypeError, IndexError, RuntimeError) as error:
            raise FormatError(f"{path}: does not hold the weights of VGG-16") from error

    def __call__(self, first: ArrayLike, second: ArrayLike, *, rescale: bool = True) -> float:
        """The network expects -1..1. The 3DGS evaluation feeds it 0..1, which is `rescale=False`."""
        import torch

        images = image_pair(first, second)
        if images[0].shape[2:] != (3,) or min(images[0].shape[:2]) < _MIN_SIDE:
            raise OptionError(f"LPIPS needs RGB images of at least {_MIN_SIDE} pixels a side")
        threads = torch.get_num_threads()
        torch.set_num_threads(thread_count())
        try:
            with torch.inference_mode():
                tensors = (torch.tensor(image).permute(2, 0, 1)[None] for image in images)
                return float(self._model(*tensors, normalize=rescale))
        finally:
            torch.set_num_threads(threads)


def _download() -> str:
    from huggingface_hub import hf_hub_download

    try:
        return hf_hub_download(BACKBONE, "model.safetensors")
    except Exception as error:  # Its errors derive from those of whichever HTTP library it uses.
        cause = f"cannot be fetched from Hugging Face ({type(error).__name__})"
        raise FormatError(f"{BACKBONE}: {cause}; give --lpips-weights a copy of it") from error


def _read_weights(path: str) -> Any:
    import torch
    from safetensors.torch import load_file

    try:
        return (
            load_file(path) if path.endswith(".safetensors") else torch.load(path, "cpu", weights_only=True)
        )
    except Exception as error:  # Unpickling raises nearly anything on a damaged file.
        cause = (
            "cannot be read safely as model weights; give .safetensors, or a .pth from PyTorch 1.6 or later"
        )
        cause = cause if os.path.exists(path) else "No such file or directory"
        raise FormatError(f"{path}: {cause}") from error
