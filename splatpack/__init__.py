"""Compress, convert and measure 3D Gaussian splat scenes on an ordinary CPU."""

from splatpack.runtime.lazy import lazy_exports

__version__ = "0.1.0"

__all__, __getattr__, __dir__ = lazy_exports(
    __name__,
    {
        "api": ["read", "write", "open", "convert", "compress", "decompress", "info"],
        "demo.generate": ["demo_scene", "demo_cameras"],
        "edit.settings": ["Edits"],
        "errors": ["SplatpackError", "FormatError", "LimitError", "OptionError", "OutputError"],
        "optimize.importance.measure": ["importance"],
        "optimize.views.plan": ["generate_views"],
        "lod.hierarchy": ["Hierarchy"],
        "jobs.compare": ["compare"],
        "jobs.decimate": ["decimate"],
        "jobs.pictures": ["draw"],
        "render.camera_files": ["load_cameras"],
        "render.camera": ["Camera"],
        "render.renderer": ["Renderer"],
        "formats.spk.verify": ["verify"],
        "bench.sweep": ["bench"],
        "codec.compose": ["Codec"],
        "viewer.api": ["view"],
        "runtime.resources": ["resources"],
        "scene": ["Metadata", "Splats"],
    },
)
