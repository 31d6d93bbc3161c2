"""Where a scene is looked at from, and how a result is graded there."""
