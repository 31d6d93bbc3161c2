"""GaussianSplats3D's `.ksplat`."""
