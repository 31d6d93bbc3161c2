"""3D Tiles with Gaussian splats, for CesiumJS."""
