"""One module per file format, behind one registry. Header first, then blocks."""
