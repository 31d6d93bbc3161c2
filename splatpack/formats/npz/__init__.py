"""NumPy `.npz`."""
