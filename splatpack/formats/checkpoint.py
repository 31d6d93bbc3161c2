"""PyTorch checkpoints of gsplat, nerfstudio's splatfacto and the reference trainer. Read only.

They are loaded with `weights_only`, so that no code from the file runs.
"""

from __future__ import annotations

import pickle
import re
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

from splatpack.errors import OptionError, SplatpackError
from splatpack.formats.base import FileSource
from splatpack.formats.bombs import check_unpacked
from splatpack.formats.documents import open_archive
from splatpack.runtime.inputs import InputFile
from splatpack.scene import SH_C0, Splats
from splatpack.source import Fill, FillSource, Header, Source, copy_splats, row_fills

_NAMES = {
    "means": ("means", "means3d", "xyz"),
    "sh0": ("sh0", "features_dc"),
    "shN": ("shn", "features_rest"),
    "scales": ("scales", "scaling"),
    "quats": ("quats", "rotation"),
    "opacities": ("opacities", "opacity"),
}
"""The keywords of `Splats.from_arrays`, in the order of the reference trainer's tuple, with their aliases."""
_ROLES = {alias: role for role, aliases in _NAMES.items() for alias in aliases}
_SAMPLE_ROWS = 1024
_NUMPY_GLOBALS = ("numpy.dtype", "numpy.core.multiarray.scalar", "numpy._core.multiarray.scalar")
"""Learning-rate schedules leave NumPy scalars in checkpoints. They load as `_Ignored`."""


def open_source(file: InputFile) -> Source:
    return _Checkpoint(file)


class _Ignored:
    def __init__(self, *arguments: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        pass


class _Checkpoint(FileSource, FillSource):
    def __init__(self, file: InputFile) -> None:
        super().__init__(file)
        content = _load(file)
        trainer, named = _parameters(content)
        self._tensors = {
            _ROLES[name.lower()]: value for name, value in named.items() if name.lower() in _ROLES
        }
        if "features" in named and "sh0" not in self._tensors:
            raise file.error("was trained with gsplat's app_opt, whose colours need its neural network")
        if missing := [name for name in _NAMES if name not in (*self._tensors, "shN")]:
            raise file.error(f"is a PyTorch checkpoint without Gaussian splats: no {', '.join(missing)}")
        count, notes = next(iter(self._tensors["means"].shape), 0), []
        for name, tensor in self._tensors.items():
            if tensor.shape[:1] != (count,) or not _is_stored(tensor):
                raise file.error(f"its {name}, of shape {tuple(tensor.shape)}, do not fit {count:,} splats")
        others = {name: tensor for name, tensor in named.items() if name.lower() not in _ROLES}
        others = {name: tensor for name, tensor in others.items() if tensor.shape[:1] == (count,)}
        self._extras = {k: v for k, v in others.items() if v.numel() == count and _is_stored(v)}
        if left_out := [name for name in others if name not in self._extras]:
            notes.append(f"Left out the tensors {', '.join(left_out[:8])}, which are not single columns.")
        if re.search(r"_rank[1-9]\d*\.pt$", file.name) or _has_second_rank(file):
            notes.append(
                "This is one GPU's share of the scene: give convert every rank's file, to merge them."
            )
        # Without higher SH, splatfacto's base colour is a logit.
        self._logit_colours = trainer == "nerfstudio" and 0 in getattr(self._tensors.get("shN"), "shape", ())
        self._origin: tuple[float, float, float] | None = None
        """`from_arrays` chooses it, from the sample, and it then holds for all blocks."""
        sample = self._rows(slice(0, count, 1 + count // _SAMPLE_ROWS))
        self._origin = sample.meta.origin
        step = content.get("step") if isinstance(content, Mapping) else None
        details = {"trainer": trainer, "step": step if type(step) is int else None}
        extras = {name: column.dtype for name, column in sample.extras.items()}
        self.header = Header(
            count, sample.sh_degree, sample.meta, extras, "checkpoint", details, tuple(notes)
        )

    def _rows(self, rows: slice) -> Splats:
        try:
            arrays = {name: tensor[rows].float() for name, tensor in self._tensors.items()}
            if (means := self._tensors["means"][rows]).element_size() == 8:  # Survey coordinates, perhaps.
                means = means.double()
                arrays["means"] = means if self._origin is None else (means - means.new(self._origin)).float()
            if self._logit_colours:
                arrays["sh0"] = (arrays["sh0"].sigmoid() - 0.5) / SH_C0
            extras = {name: tensor[rows].flatten() for name, tensor in self._extras.items()}
            return Splats.from_arrays(activated=False, extras=extras, **arrays)
        except (OptionError, RuntimeError) as error:
            raise self.file.error(str(error).partition("\n")[0]) from error

    def fills(self) -> Iterator[tuple[int, Fill]]:
        def fill(start: int, block: Splats) -> None:
            copy_splats(self._rows(slice(start, start + len(block))), block)

        return row_fills(self.header.count, fill)

    def close(self) -> None:
        self._tensors = self._extras = {}
        super().close()


def _load(file: InputFile) -> Any:
    try:
        import torch
    except ImportError as error:
        raise OptionError(
            f"{file.name}: a PyTorch checkpoint needs splatpack's torch extra: `pip install torch`"
        ) from error
    if torch.__version__ < "2.6":  # PyTorch's version compares as a version. See CVE-2025-32434.
        raise OptionError(f"{file.name}: PyTorch before 2.6 can run a checkpoint's code; upgrade it")
    with open_archive(file) as archive:
        check_unpacked(file.error, sum(member.file_size for member in archive.infolist()), file.size, 16)
    try:
        allowed = torch.serialization.safe_globals([(_Ignored, name) for name in _NUMPY_GLOBALS])
        with allowed, warnings.catch_warnings(action="ignore"):
            return torch.load(file.stream(), map_location="cpu", weights_only=True)
    except SplatpackError:
        raise
    except Exception as error:  # A damaged pickle can raise anything.
        if isinstance(error, pickle.UnpicklingError) and (name := re.search(r"GLOBAL (\S+)", str(error))):
            raise file.error(
                f"holds the Python object {name[1][:80]!r}, whose code would have to run; export a PLY"
            ) from error
        raise file.error(f"is a damaged PyTorch checkpoint ({type(error).__name__})") from error


def _parameters(content: Any) -> tuple[str | None, dict[str, Any]]:
    """Which trainer wrote a checkpoint, and the tensors beside its centres, by their last names."""
    from torch import Tensor

    trainer = None
    match content:
        case {"splats": Mapping() as content}:
            trainer = "gsplat"
        case {"pipeline": Mapping() as content}:
            trainer = "nerfstudio"
        case [[int(), *values], int()]:
            trainer, content = "3DGS", dict(zip(_NAMES, values, strict=False))
    items = content.items() if isinstance(content, Mapping) else ()
    plain = ((key, value) for key, value in items if isinstance(value, Tensor) and not value.is_nested)
    tensors = {tuple(str(key).rpartition(".")[::2]): value for key, value in plain}
    groups = [group for group, name in tensors if name.lstrip("_").lower() in _NAMES["means"]]
    return trainer, {
        name.lstrip("_"): t.detach() for (group, name), t in tensors.items() if group in groups[:1]
    }


def _is_stored(tensor: Any) -> bool:
    """Whether the file holds every value. A view can repeat a few bytes any number of times."""
    import torch

    plain = tensor.layout == torch.strided and tensor.device.type == "cpu" and not tensor.is_complex()
    return plain and tensor.numel() * tensor.element_size() <= tensor.untyped_storage().nbytes()


def _has_second_rank(file: InputFile) -> bool:
    match = re.search(r"([^/\\]*_rank)0\.pt$", file.name)
    return bool(match and file.path and file.has_sibling(f"{match[1]}1.pt"))
