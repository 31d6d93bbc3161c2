"""Arrays in, arrays out: the building blocks of every format and codec."""

from splatpack.runtime.lazy import lazy_exports

__all__, __getattr__, __dir__ = lazy_exports(
    __name__,
    {
        "affine": ["AffineTransform"],
        "clustering": ["kmeans", "nearest_centre"],
        "centre_search": ["CentreIndex"],
        "levels": ["fit_levels", "nearest_level"],
        "appearance": [
            "dequantize_alpha",
            "dequantize_colours",
            "dequantize_log_scales",
            "dequantize_logits",
            "quantize_alpha",
            "quantize_colours",
            "quantize_log_scales",
            "quantize_logits",
        ],
        "chunks": ["pack_chunks", "unpack_chunks"],
        "grid_sort": ["grid_order"],
        "half": ["from_half", "to_half"],
        "ranges": ["dequantize", "quantize"],
        "rans": ["estimate_rate", "rans_decode", "rans_encode"],
        "rotation": ["normalize_rotations", "pack_rotations", "unpack_rotations"],
        "sh_quantize": [
            "change_sh_degree",
            "dequantize_sh",
            "drop_weak_sh",
            "pack_spz_sh",
            "quantize_sh",
            "sh_codebook",
            "sh_energy",
            "unpack_spz_sh",
        ],
        "morton": ["MortonGrid", "morton_decode", "morton_encode", "morton_order"],
        "rows": ["finite_rows", "take_rows"],
        "sh_rotation": ["axes_matrix", "rotate_sh", "sh_rotation_matrix"],
        "sort": ["radix_argsort"],
    },
)
