"""Decides where bits go: views, importance, pruning, rate control and refinement."""
