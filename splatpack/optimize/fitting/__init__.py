"""Gradient descent of splats towards the renders of a source."""
