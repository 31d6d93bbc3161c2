"""Arrays in, arrays out: the building blocks of every format and codec."""

from splatpack.runtime.lazy import lazy_exports

__all__, __getattr__, __dir__ = lazy_exports(
    __name__,
    {
        "affine": ["AffineTransform"],
        "kmeans": ["nearest_centre"],
        "morton": ["MortonGrid", "morton_decode", "morton_encode", "morton_order"],
        "rows": ["finite_rows", "take_rows"],
        "sh_rotation": ["axes_matrix", "rotate_sh", "sh_rotation_matrix"],
        "sort": ["radix_argsort"],
    },
)
