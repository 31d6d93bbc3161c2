"""The trainer's PLY."""
