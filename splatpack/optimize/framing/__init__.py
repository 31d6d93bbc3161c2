"""The first picture of a scene: upright, in free space and on the subject."""
