"""Transforms, filters, merging and decimation, on whole scenes and block by block."""

from splatpack.runtime.lazy import lazy_exports

__all__, __getattr__, __dir__ = lazy_exports(
    __name__,
    {
        "attributes": ["convert_activated", "set_sh_degree"],
        "decimation": ["decimate"],
        "filters": ["crop_box", "crop_sphere", "filter_opacity", "filter_size"],
        "floaters": ["remove_floaters"],
        "joining": ["merge", "merge_sources"],
        "mixture": ["merge_groups"],
        "plan": ["apply_edits"],
        "settings": ["Edits"],
        "transforms": ["change_axes", "mirror", "recentre", "rotate", "scale", "transform", "translate"],
        "upright": ["Upright", "find_upright"],
    },
)
