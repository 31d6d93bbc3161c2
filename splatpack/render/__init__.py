"""Cameras, the rasteriser and its gradients, and measures of what a picture or a scene has lost."""

from splatpack.runtime.lazy import lazy_exports

__all__, __getattr__, __dir__ = lazy_exports(
    __name__,
    {
        "camera": ["Camera"],
        "camera_files": ["load_cameras", "save_cameras"],
        "images": ["encode_image", "read_photo"],
        "matching": ["AttributeErrors", "attribute_errors"],
        "metrics": ["mse", "psnr", "ssim"],
        "perceptual": ["Lpips"],
        "frame": ["Frame", "Gradients"],
        "renderer": ["Renderer"],
    },
)
