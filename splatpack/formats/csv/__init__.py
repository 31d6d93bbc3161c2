"""CSV, one splat a line."""
