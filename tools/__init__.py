"""Tools for working on splatpack. They are not installed with it."""
