"""PlayCanvas compressed PLY."""
